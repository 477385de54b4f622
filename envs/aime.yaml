environment: freshper.envs.maths:Maths
label: {title: AIME, default_tau: 1000}
rules:
  data: {hub: AI-MO/aimo-validation-aime}
  held_out: 0.3333
  max_turns: 3
iterations: 400
context: 4096
reply_tokens: 512
stop_strings: [</answer>]
group_size: 4
scales:
  mini:
    data: {generator: "freshper.mini.problems:multi_step_problems"}
    warm_start: {learning_rate: 1e-3, check_every: 20}
    batch_size: 64
    learning_rate: 3e-4
  paper:
    model: Qwen/Qwen2.5-7B-Instruct
    zero_stage: 3
    gradient_checkpointing: true
