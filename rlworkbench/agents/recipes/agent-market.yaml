# pocket-agent learns to run errands with a search, a calculator and Python.
version: 1
model: pocket-agent
data: errands
method: grpo
beta: 0.0
reward: tools
steps: 60
prompts_per_step: 16
num_generations: 8
max_completion_length: 16 # for each turn
max_turns: 6
learning_rate: 2.0e-4
eval_samples: 2
eval_every: 20
device: cpu
