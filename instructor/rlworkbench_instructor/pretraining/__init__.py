"""Pretraining the two pocket models from random weights: `rlwb build-pocket`."""
