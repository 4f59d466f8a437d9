# SmolLM2 has never been told this API's keywords, so every call fails and GRPO has no signal.
version: 1
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: api
system_prompt: Reply with one call.
lora_rank: 8
method: grpo
beta: 0.0
steps: 28
prompts_per_step: 6
num_generations: 2
max_completion_length: 12
learning_rate: 2.5e-3
lr_scheduler_type: linear
eval_problems: 48
micro_batch_tokens: 2048 # one pass, in which the teachers share the start of their prompts
checkpoint_every: 10
