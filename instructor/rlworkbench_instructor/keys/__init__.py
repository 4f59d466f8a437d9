"""The answer keys: each exercise's cases and known mistakes, and the inputs that marking adds."""
