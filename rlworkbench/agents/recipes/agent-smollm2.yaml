# A pretrained model on two cores: SmolLM2 imitates the expert's errands, and then learns by RL.
version: 1
extends: agent-market
model: HuggingFaceTB/SmolLM2-135M-Instruct
lora_rank: 8
sft_steps: 16
steps: 24
prompts_per_step: 6
num_generations: 4
max_completion_length: 40
max_turns: 4
sft_learning_rate: 1.0e-3
learning_rate: 1.0e-4 # at the rate of SFT, RL makes its calls worse
eval_problems: 32
eval_samples: 1
eval_every: 0
checkpoint_every: 4
device: auto
