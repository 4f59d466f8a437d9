# grpo-hard's baskets and budget, learned from the market's corrections instead of the reward.
version: 1
extends: grpo-hard
method: sdpo
learning_rate: 5.0e-4
