# grpo-commands' requests and budget, learned from usage examples that the teacher reads as turns.
version: 1
extends: grpo-commands
method: sdpo
template: examples-as-turns
teacher_model_kind: frozen
distillation_mode: full_logits
distillation_alpha: 0.0
distillation_weight: 0.5 # the rest is GRPO's loss, which is 0 until there are successes
rate_without_teacher: 2.0e-4 # on your own data, if the examples make the model no better
