# SmolLM2 has never been told these commands, so every sample fails and GRPO has no signal.
version: 1
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: commands
system_prompt: Be brief.
lora_rank: 8
method: grpo
beta: 0.0
steps: 28
prompts_per_step: 8
num_generations: 2
max_completion_length: 8
learning_rate: 2.0e-3
checkpoint_every: 10
