environment: freshper.envs.sokoban:Sokoban
label: {title: Sokoban Simple, metric: score}
rules: {size: 6, boxes: 1, max_turns: 10}
iterations: 400
stop_strings: [</answer>]
group_size: 2
scales:
  mini:
    rules: {max_turns: 5}
  gpu:
    reply_tokens: 128  # for each move
