# A pretrained model on two cores: SmolLM2 imitates worked sums.
version: 1
extends: grpo-arithmetic
method: sft
steps: 20
prompts_per_step: 8
learning_rate: 1.0e-3
