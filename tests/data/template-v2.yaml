version: 2
reprompt_template:
- role: system
  content: "You know about {topic}."
- role: user
  content: "{prompt}"
- assistant: "{response}"
- user: "{solution}{feedback}\nTry again."
feedback_template: "{feedback_raw}"
