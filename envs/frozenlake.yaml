environment: freshper.envs.frozenlake:FrozenLake
label: {title: FrozenLake, default_tau: 1000}
rules: {size: 4, hole_chance: 0.2, slippery: false, max_turns: 10}
iterations: 400
stop_strings: [</answer>]
group_size: 2
scales:
  mini:
    rules: {max_turns: 5}
  gpu:
    reply_tokens: 128  # for each move
