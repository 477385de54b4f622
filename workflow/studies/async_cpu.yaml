# The part of `async` that two cores can time: one sampler beside one learner.
extends: async
extra:
  - {envs: sokoban_simple, methods: on_policy, lag: 1, samplers: 1}
  - {envs: sokoban_simple, methods: fifo, capacity: 512, lag: 1, samplers: 1, sweep: {replay_ratio: [1, 2, 4]}}
