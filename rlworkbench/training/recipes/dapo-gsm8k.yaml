# grpo-gsm8k with all of DAPO. A step samples twice and updates twice, so there are half as many.
version: 1
extends: grpo-gsm8k
method: dapo
max_resamples: 1
num_iterations: 2
steps: 32
on_cpu:
  steps: 4
  prompts_per_step: 2
  max_completion_length: 192
  eval_problems: 24
