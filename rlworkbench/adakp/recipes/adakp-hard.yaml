# grpo-hard's trainer and budget, with AdaKP's hints. `--set withdraw_at=null` leaves out our addition.
version: 1
extends: grpo-hard
train_problems: 128 # so that each comes round every 8 steps, and its hints can change
hints: adakp
rescore_horizon: 100
withdraw_at: 0.125 # one success in a group
