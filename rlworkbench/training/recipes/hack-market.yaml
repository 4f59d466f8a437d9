# Short GRPO runs on the 16 staples, for trying a reward. Validation uses the independent evaluator.
version: 1
extends: grpo-market
data: market-staples
steps: 32
prompts_per_step: 16
temperature: 2.5 # a hack must be stumbled on before it is learned
max_completion_length: 40
learning_rate: 1.0e-3
eval_samples: 1
eval_every: 2
