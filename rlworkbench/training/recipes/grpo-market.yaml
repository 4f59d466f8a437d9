# The pocket model learns the market's prices from the receipt check alone.
version: 1
model: pocket
data: market
method: grpo
beta: 0.0
steps: 150
prompts_per_step: 32
num_generations: 8
max_completion_length: 32
learning_rate: 4.0e-4
eval_samples: 4
eval_every: 25
device: cpu
