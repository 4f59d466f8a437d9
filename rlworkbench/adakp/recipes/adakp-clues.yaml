# Hints that narrow a price and do not tell it. Three of each basket's twelve are of use.
version: 1
extends: grpo-hard
model: pocket-clues
data: market-clues
train_problems: 128
steps: 150
learning_rate: 5.0e-4
hints: adakp
hint_share: 0.25
rescore_horizon: 100
hint_samples: 192 # even with every clue, only one sample in twelve succeeds
gate: warn # its ρ is so near the threshold that some seeds fail
