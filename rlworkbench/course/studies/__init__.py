"""Recorded studies: comparisons too slow for a lesson, shipped as the results of real runs."""
