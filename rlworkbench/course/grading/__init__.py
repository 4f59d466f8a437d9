"""`rlwb grade`. docs/marking.md says what is run, and what is believed."""
