"""Experiments on the trainer: comparisons, generalisation, reward hacks and online learning."""
