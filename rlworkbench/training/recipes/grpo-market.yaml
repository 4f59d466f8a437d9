# The pocket model learns the market's prices from the receipt check alone.
version: 1
model: pocket
data: market
method: grpo
beta: 0.0
steps: 200
prompts_per_step: 32
num_generations: 8
max_completion_length: 32
learning_rate: 2.5e-4 # at faster rates, more goods settle on a wrong price for good
eval_samples: 4
eval_every: 50
device: cpu
