# How much to keep and how often to train on it, with each way of reusing episodes.
scale: mini
envs: [sokoban_simple, frozenlake]
methods: on_policy
stop_strings: []  # as in the published runs
seeds: 3
iterations: 200
extra:
  # From streaming to saving, on firm ice and on slippery ice.
  - envs: frozenlake
    methods: fifo
    sweep: {capacity: [64, 512, 4096], replay_ratio: [1, 2, 4]}
  - envs: frozenlake
    methods: [on_policy, fifo]
    slippery: true
    warm_start.reaches: 0.2  # in five slippery turns, the solver that it imitates reaches only 0.27
    sweep: {capacity: [64, 512, 4096], replay_ratio: [1, 2, 4]}
  # Score against compute.
  - {envs: sokoban_simple, methods: fifo, capacity: 512, sweep: {replay_ratio: [1, 3, 6]}}
  # RT-PG's window, and what its correction adds.
  - {envs: sokoban_simple, methods: rtpg, sweep: {window: [1, 2, 4, 8]}}
  - {envs: sokoban_simple, methods: rtpg, window: 4, sweep: {coefficients: [fixed, naive]}}
  # Base priority × backbone. Only PPO has the critic that a TD error needs.
  - envs: sokoban_simple
    methods: [on_policy, freshper]
    sweep: {priority: [reward, advantage], backbone: [reinforce, grpo, ppo]}
  - {envs: sokoban_simple, methods: freshper, priority: td, backbone: ppo}
  - {envs: sokoban_simple, methods: freshper_auto}
