version: 1
name: grpo-market
seed: 0
method: grpo
verifier: null
evaluator: null
reward: binary
feedback: null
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
  fill_response_and_columns: true
teacher_model: null
tools: []
rollouts_from: null
curriculum: false
model: pocket
lora_rank: 1
device: cpu
dtype: auto
system_prompt: ''
instruction: ''
chat_template_kwargs: {}
hint_format: block
data: twins.csv
eval_data: null
columns: {}
encoding: null
split_seed: 0
train_problems: null
eval_problems: null
check_data: true
augment: []
prompts_per_step: 2
num_generations: 2
temperature: 1.0
max_prompt_length: null
max_completion_length: 32
max_resamples: 3
steps: 1
learning_rate: 0.00025
critic_learning_rate: null
sft_steps: 0
sft_learning_rate: null
lr_scheduler_type: constant
warmup_steps: 0
weight_decay: 0.0
max_grad_norm: 1.0
num_iterations: 1
advantage: null
loss_type: null
epsilon: null
epsilon_high: null
beta: 0.0
entropy_coef: null
use_bias_correction_kl: null
dynamic_sampling: null
mask_truncated_completions: null
overlong_buffer: null
gamma: null
lam: null
distillation_mode: topk_logits
distillation_topk: 100
distillation_add_tail: true
distillation_alpha: 0.5
distillation_is_clip: 2.0
distillation_weight: 1.0
teacher_model_kind: ema
teacher_update_rate: 0.05
hint_share: 0.4
proxy_tokens: 50
proxy_samples: 1
proxy_top: 20
score_smoothing: 0.7
retire_after: 2
retire_below: 0.0
min_pool: 2
revive_every: 3
rescorings: 8
rescore_power: 2.0
hint_samples: 32
gate_problems: 40
gate_threshold: 0.6
gate: stop
hints: none
proxy_model: frozen
score_cache: true
rescore_horizon: null
withdraw_at: null
max_turns: 8
max_observation: 2000
tool_seconds: 10.0
use_tools: true
planner: false
micro_batch_tokens: null
generation_batch_size: null
gradient_checkpointing: null
preset: null
sampler: builtin
vllm_gpu_memory_utilization: null
vllm_max_model_length: 4096
check_memory: true
max_samples: null
eval_samples: 1
eval_every: 50
teacher_eval_every: 10
curriculum_every: 5
checkpoint_every: 20
baseline_instruction: ''
vllm_importance_sampling_cap: 2.0
