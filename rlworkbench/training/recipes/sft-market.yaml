# The pocket model imitates receipts for the 16 staples, listed in alphabetical order.
version: 1
model: pocket
data: market-any-order
method: sft
steps: 60
prompts_per_step: 32
max_completion_length: 32
learning_rate: 5.0e-4
eval_samples: 2
device: cpu
