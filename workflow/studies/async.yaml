# FIFO replay in a system that generates while it trains, against on-policy training. See docs/cluster.md.
# It measures time: give every process a core of its own, and run nothing else.
# It needs four cores. On two, run `async_cpu`.
scale: mini
envs: sokoban_simple
methods: on_policy
seeds: 5
lr_schedule: constant  # so that a run cut at equal cost is not cut in the middle of a schedule
extra:
  - {envs: sokoban_simple, methods: on_policy, lag: 1, sweep: {samplers: [1, 2, 3]}}
  - {envs: sokoban_simple, methods: fifo, capacity: 512, lag: 1, sweep: {samplers: [1, 2, 3], replay_ratio: [1, 2, 4]}}
