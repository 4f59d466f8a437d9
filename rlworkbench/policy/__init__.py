"""Load a model, sample from it, and score tokens under it."""
