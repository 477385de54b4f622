environment: freshper.envs.sokoban:Sokoban
label: {title: Sokoban Hard, metric: score}
rules: {size: 8, boxes: 2, max_turns: 20}
iterations: 400
stop_strings: [</answer>]
group_size: 2
scales:
  mini:
    rules: {size: 6, max_turns: 7}
    warm_start: {learning_rate: 1e-3, reaches: 0.2, check_every: 20}
  gpu:
    reply_tokens: 128  # for each move
