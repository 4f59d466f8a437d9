# Fine-tuning on GSM8K's own solutions, on one GPU.
version: 1
extends: grpo-gsm8k
method: sft
sampler: builtin # it only evaluates
prompts_per_step: 32
learning_rate: 1.0e-4
