"""Experiments on the trainer: comparisons, the benches behind the labs, and audits."""
