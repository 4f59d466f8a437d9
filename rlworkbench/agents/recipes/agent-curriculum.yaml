# Five stages, from one tool to 52. The test errands are all from the last.
version: 1
extends: agent-market
data: errands-staged
curriculum: true
steps: 80
max_turns: 10
eval_every: 0
