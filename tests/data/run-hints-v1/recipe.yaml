version: 1
name: adakp-hard
seed: 0
model: pocket
lora_rank: 1
device: cpu
dtype: auto
system_prompt: ''
instruction: ''
chat_template_kwargs: {}
data: market-hard
eval_data: null
columns: {}
encoding: null
split_seed: 0
train_problems: 2
verifier: null
evaluator: null
reward: binary
steps: 2
max_samples: null
prompts_per_step: 2
num_generations: 8
temperature: 1.0
max_prompt_length: null
max_completion_length: 32
max_resamples: 3
rollouts_from: null
method: grpo
advantage: null
loss_type: null
epsilon: null
epsilon_high: null
beta: 0.0
use_bias_correction_kl: null
dynamic_sampling: null
mask_truncated_completions: null
overlong_buffer: null
gamma: null
lam: null
template:
  reprompt_template: '{prompt}{solution}{feedback}


    Now solve the original question correctly.'
  solution_template: '


    Here is a correct solution:

    {successful_previous_attempt}'
  feedback_template: '


    Feedback on an earlier failed attempt:

    {feedback_raw}'
  success_reward_threshold: 1.0
  dont_reprompt_on_self_success: true
  remove_thinking_from_demonstration: true
  include_environment_feedback: true
  environment_feedback_only_without_solution: true
  max_reprompt_len: 10240
  reprompt_truncation: right
feedback: null
distillation_mode: topk_logits
distillation_topk: 100
distillation_add_tail: true
distillation_alpha: 0.5
distillation_is_clip: 2.0
distillation_weight: 1.0
teacher_model_kind: ema
teacher_update_rate: 0.05
teacher_eval_every: 10
hints: adakp
hint_share: 0.4
hint_samples: 32
proxy_model: frozen
proxy_tokens: 50
proxy_top: 20
score_cache: true
score_smoothing: 0.7
retire_after: 1
retire_below: 0.05
min_pool: 2
revive_every: 3
rescorings: 3
rescore_power: 1.0
rescore_horizon: 3
withdraw_at: 0.125
gate: skip
gate_problems: 40
gate_threshold: 0.6
learning_rate: 0.001
critic_learning_rate: null
max_grad_norm: 1.0
num_iterations: 1
micro_batch_tokens: null
generation_batch_size: null
eval_problems: 1
eval_samples: 1
eval_every: 50
baseline_instruction: ''
checkpoint_every: 20
