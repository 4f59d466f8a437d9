# Full training on one GPU: the debugging assistant, from the expert's episodes and then by RL.
version: 1
model: Qwen/Qwen2.5-1.5B-Instruct
data: debugging
lora_rank: 16
sampler: vllm
method: grpo
beta: 0.0
reward: tools
sft_steps: 5
steps: 100
prompts_per_step: 8
num_generations: 8
max_completion_length: 128
learning_rate: 5.0e-5
eval_samples: 8
eval_every: 20
checkpoint_every: 10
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
