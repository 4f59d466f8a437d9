# grpo-commands' trainer, with hints as earlier turns. `withdraw_at=null` is the paper's method.
version: 1
extends: grpo-commands
train_problems: 48
prompts_per_step: 4
num_generations: 8
hints: adakp
hint_format: turns
proxy_tokens: 8
proxy_samples: 16 # one response's entropy is too noisy for the gate
rescorings: 1
withdraw_at: 0.5
gate_problems: 24
