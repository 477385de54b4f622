# Does each further method and backbone learn at all? Its seeds are not those that compare the methods.
scale: mini
envs: sokoban_simple
methods: [on_policy, fifo, rtpg, freshper_auto]
stop_strings: []  # as in the published runs
seeds: [10, 11, 12]
eval_every: 50
extra:
  - {envs: sokoban_simple, methods: on_policy, sweep: {backbone: [grpo, ppo]}}
  - {envs: sokoban_simple, methods: freshper, backbone: ppo, priority: td}
  - {envs: sokoban_simple, methods: fifo, capacity: 64, replay_ratio: 2}
