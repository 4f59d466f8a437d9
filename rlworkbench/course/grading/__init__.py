"""`rlwb grade`. docs/teaching.md says what is run, and what is believed."""
