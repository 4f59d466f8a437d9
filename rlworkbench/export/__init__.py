"""A recipe as a job for another trainer. docs/export.md describes the folder."""
