# grpo-arithmetic's sums, learned from correct siblings and from feedback that hides the answer.
version: 1
extends: grpo-arithmetic
method: sdpo
