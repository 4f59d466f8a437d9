# For `learn_online`: each round takes these few steps on logged replies and their ratings.
version: 1
extends: grpo-market
data: market-staples
method: rejection # SFT on the replies that users liked
steps: 12
prompts_per_step: 32
num_generations: 4
learning_rate: 5.0e-4
eval_samples: 2
eval_every: 0
