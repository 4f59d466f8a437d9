"""The instructor's tools for rlworkbench. Where this is installed, its commands join `rlwb`."""
