# grpo-errors' requests and budget, learned from the API's errors alone. No answer is ever shown.
version: 1
extends: grpo-errors
method: sdpo
template: worked-errors
teacher_model_kind: frozen
distillation_mode: full_logits
distillation_alpha: 0.0 # the forward KL, which can raise a token that the student rules out
distillation_weight: 0.5 # the rest is GRPO's loss, which is 0 until there are successes
