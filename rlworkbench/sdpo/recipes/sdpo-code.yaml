# Full training on one GPU, from test results. Training sees half of each problem's tests.
version: 1
model: Qwen/Qwen3-4B
chat_template_kwargs: {enable_thinking: false}
data: code
instruction: Reply with one Python code block and nothing else.
lora_rank: 16
sampler: vllm
method: sdpo
steps: 100
prompts_per_step: 8
num_generations: 8
max_completion_length: 512
learning_rate: 2.0e-5
eval_samples: 4
eval_every: 20
checkpoint_every: 10
# Without a CUDA GPU, a trial of the same code that ends in minutes.
on_cpu:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  steps: 8
  prompts_per_step: 3
  num_generations: 4
  max_completion_length: 96
  learning_rate: 3.0e-4
