# A pretrained model on two cores. The gate and the scoring passes are cut down to fit.
version: 1
extends: grpo-arithmetic
data: word-problems
instruction: Reply in one short sentence.
baseline_instruction: ""
max_completion_length: 32
train_problems: 24
eval_problems: 48
hints: adakp
proxy_tokens: 32
rescorings: 3
rescore_horizon: 30
withdraw_at: 0.5
hint_samples: 16
gate_problems: 24
