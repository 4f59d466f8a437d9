"""Measure a policy by sampling from it. Nothing here changes a weight."""
