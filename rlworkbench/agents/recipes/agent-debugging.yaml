# The debugging assistant within an hour on a T4: from the expert's episodes, and then by RL.
version: 1
model: Qwen/Qwen2.5-0.5B-Instruct
data: debugging-large
lora_rank: 16
sampler: vllm
method: grpo
beta: 0.0
reward: tools
sft_steps: 8
sft_learning_rate: 2.0e-4
steps: 32
patience: 8
prompts_per_step: 8
num_generations: 8
max_completion_length: 96
max_turns: 6
max_observation: 800
learning_rate: 3.0e-5
eval_samples: 4
checkpoint_every: 8
# Without a CUDA GPU, a trial of the same code that ends in minutes with a small model.
on_cpu:
  sft_steps: 2
  steps: 3
  prompts_per_step: 2
  num_generations: 4
  max_completion_length: 48
  max_turns: 4
  eval_problems: 4
  eval_samples: 1
