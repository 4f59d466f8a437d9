# One pass over GSM8K's own solutions. The model is a base one: a chat model writes fuller
# solutions than these already, and imitating them makes it worse.
version: 1
model: Qwen/Qwen2.5-1.5B
# It never learned its chat template's end of turn, so this one ends a reply as it ends a text.
chat_template_kwargs:
  chat_template: >-
    {% for turn in messages %}{% if turn.role == "assistant" %}{{ turn.content + eos_token }}{% else
    %}{{ "Question: " + turn.content + "\nAnswer:\n" }}{% endif %}{% endfor %}
data: gsm8k
instruction: "Work step by step, then write #### and the final answer."
lora_rank: 16
method: sft
steps: 230
prompts_per_step: 32
max_prompt_length: 512
max_completion_length: 320
learning_rate: 2.0e-4
lr_scheduler_type: cosine
warmup_steps: 7
eval_problems: 500
checkpoint_every: 40
# Without a CUDA GPU, a trial of the same code that ends in minutes with a small model.
on_cpu:
  model: Qwen/Qwen2.5-0.5B
  steps: 4
  warmup_steps: 0
  prompts_per_step: 2
  max_completion_length: 192
  eval_problems: 24
