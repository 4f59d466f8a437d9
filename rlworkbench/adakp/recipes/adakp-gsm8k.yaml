# AdaKP on one GPU. As in the paper: a frozen proxy, and DAPO with its clipping.
version: 1
extends: grpo-gsm8k
method: dapo
epsilon_high: 0.26
max_prompt_length: 768
train_problems: 1200 # four passes or more, so that a new choice of hints is used
hints: adakp
rescore_horizon: 300
# Without a CUDA GPU, a trial of the same code that ends in minutes with a small model.
on_cpu:
  steps: 4
  prompts_per_step: 2
  max_resamples: 0
  max_completion_length: 192
  eval_problems: 24
  train_problems: 8
  rescorings: 2
  rescore_horizon: 4
  gate: warn
  gate_problems: 5
  hint_samples: 2
