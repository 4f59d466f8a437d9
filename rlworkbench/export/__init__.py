"""A recipe as a job for another trainer. docs/scaling.md describes the folder."""
