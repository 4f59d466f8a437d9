"""Several seeds, and recorded studies."""
