version: 1
reprompt_template: "{prompt}{solution}{feedback}\nEnd in \\boxed{}, as in {{1}}."
solution_template: "\nWorked example: {successful_previous_attempt}"
feedback_template: "\n\nFeedback on an earlier failed attempt:\n{feedback_raw}"
success_reward_threshold: 1.0
dont_reprompt_on_self_success: true
remove_thinking_from_demonstration: true
include_environment_feedback: true
environment_feedback_only_without_solution: true
max_reprompt_len: 512
reprompt_truncation: left
