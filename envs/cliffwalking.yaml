environment: freshper.envs.cliffwalking:CliffWalking
label: {title: CliffWalking, metric: score, figure: controls}
rules: {max_turns: 200}
iterations: 400
stop_strings: [</answer>]
group_size: 2
scales:
  mini:
    rules: {max_turns: 16}
    batch_size: 16
    warm_start: {batch_size: 8, check_every: 3, check_episodes: 64, reaches: 0.2}
  gpu:
    reply_tokens: 128  # for each move
