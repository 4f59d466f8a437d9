# grpo-gsm8k's method and instruction, at a size that a CPU ends in about two hours.
version: 1
extends: grpo-gsm8k
model: HuggingFaceTB/SmolLM2-360M-Instruct
data: word-problems
sampler: builtin
steps: 30
prompts_per_step: 4
max_completion_length: 160
learning_rate: 3.0e-4
eval_problems: 200
eval_every: 0
checkpoint_every: 2
micro_batch_tokens: 700 # so that a group's replies share their prompt
