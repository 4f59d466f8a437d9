# AdaKP within an hour on a T4. As in the paper: a frozen proxy, DAPO's clipping, a reward of 0 or 1.
version: 1
extends: grpo-gsm8k
method: dapo
epsilon_high: 0.26
overlong_buffer: 0.0
max_resamples: 1
steps: 32
max_prompt_length: 768
data: gsm8k-long # the model needs help on these, and has four hints or more to choose from
train_problems: 256 # so that each comes round again, with a new choice of hints
eval_every: 0
hints: adakp
hint_share: 0.5
rescorings: 4
rescore_horizon: 32
hint_samples: 16
gate: warn # nobody has measured it on these hints, and a failed gate would end the lesson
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
  gate_problems: 5
  hint_samples: 2
