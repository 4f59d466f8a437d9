# grpo-commands' trainer, with hints as earlier turns. `withdraw_at=null` leaves out our addition.
version: 1
extends: grpo-commands
steps: 24
train_problems: 16
prompts_per_step: 4
num_generations: 4
hints: adakp
hint_format: turns
hint_samples: 16
proxy_tokens: 8
proxy_samples: 8
rescorings: 1
withdraw_at: 0.5
gate: warn # it fails, though the proxy chooses well: lesson 07 shows why
gate_problems: 12
