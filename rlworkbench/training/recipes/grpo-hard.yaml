# Three rare goods in every basket: a guess passes 1 time in 729, so most groups are flat.
version: 1
extends: grpo-market
data: market-hard
steps: 100
prompts_per_step: 16
learning_rate: 1.0e-3 # the best for 100 steps; slower rates end higher in a longer run
