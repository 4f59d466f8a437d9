# Full training within an hour on a T4, from the results of MBPP's tests.
version: 1
model: Qwen/Qwen3-1.7B
chat_template_kwargs: {enable_thinking: false}
data: google-research-datasets/mbpp:full
instruction: Reply with one Python code block and nothing else.
lora_rank: 16
sampler: vllm
method: sdpo
# These three are its authors' settings for code.
distillation_alpha: 1.0 # the reverse KL
distillation_topk: 20
loss_type: grpo # a mean within each reply
distillation_weight: 0.5 # ours: the rest is GRPO's loss, since so small a teacher is weak
steps: 48
patience: 8
prompts_per_step: 4 # they update after each prompt, which would leave a GPU waiting
num_generations: 8
max_completion_length: 256
learning_rate: 3.0e-5
eval_samples: 2
eval_every: 24
checkpoint_every: 8
# Without a CUDA GPU, a trial of the same code that ends in minutes.
on_cpu:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  data: code
  steps: 8
  prompts_per_step: 3
  num_generations: 4
  max_completion_length: 96
  learning_rate: 3.0e-4
