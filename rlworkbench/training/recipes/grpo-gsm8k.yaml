# Full training within an hour on a T4. docs/scaling.md has the run that it follows.
version: 1
model: Qwen/Qwen2.5-0.5B-Instruct
data: gsm8k
instruction: Work step by step, then give the final answer in \boxed{}.
lora_rank: 16
sampler: vllm
method: grpo
beta: 0.0
steps: 64
patience: 8
prompts_per_step: 16
num_generations: 8
max_prompt_length: 512
max_completion_length: 512
learning_rate: 3.0e-5
eval_every: 16
checkpoint_every: 8
# Without a CUDA GPU, a trial of the same code that ends in minutes with a small model.
on_cpu:
  steps: 4
  prompts_per_step: 2
  max_completion_length: 192
  eval_problems: 24
