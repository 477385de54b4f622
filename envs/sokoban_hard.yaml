environment: freshper.envs.sokoban:Sokoban
label: {title: Sokoban Hard, metric: score}
rules: {size: 8, boxes: 2, max_turns: 20}
iterations: 400
group_size: 2
scales:
  mini:
    rules: {size: 6, max_turns: 7}
