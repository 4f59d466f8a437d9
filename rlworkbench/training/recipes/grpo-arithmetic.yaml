# A pretrained model on two cores: SmolLM2 learns to answer small sums.
version: 1
model: HuggingFaceTB/SmolLM2-135M-Instruct
data: arithmetic
lora_rank: 8
method: grpo
beta: 0.0
steps: 30
prompts_per_step: 4
num_generations: 8
max_completion_length: 24
learning_rate: 5.0e-4
eval_samples: 2
checkpoint_every: 5
baseline_instruction: Reply with the number only.
