environment: freshper.envs.maths:Maths
label: {title: GSM8K, figure: controls}
rules:
  data: {hub: openai/gsm8k, config: main}
  max_turns: 3
iterations: 400
context: 4096
reply_tokens: 512
stop_strings: [</answer>]
group_size: 4
scales:
  mini:
    data: {generator: "freshper.mini.problems:word_problems"}
  gpu:
    max_turns: 1  # so that success is the accuracy that other papers report
    prompt_template: "{question}\nReason step by step before you answer."
    reply_tokens: 512
    final_eval: whole
