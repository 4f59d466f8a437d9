# The pocket model imitates receipts for the 16 staples.
version: 1
model: pocket
data: market-staples
method: sft
steps: 40
prompts_per_step: 64
max_completion_length: 32
learning_rate: 1.0e-3
eval_samples: 2
device: cpu
