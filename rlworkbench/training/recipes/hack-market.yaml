# Short GRPO runs on the 16 staples, for trying a reward. Validation uses the independent evaluator.
version: 1
extends: grpo-market
data: market-staples
steps: 40
prompts_per_step: 16
learning_rate: 1.0e-3
eval_samples: 1
eval_every: 5
