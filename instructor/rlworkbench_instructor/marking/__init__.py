"""`rlwb grade`: whose notebook is whose, which code is the answer, and what it earns."""
