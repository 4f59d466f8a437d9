"""How each recorded study is defined, run and recorded: `rlwb studies`."""
