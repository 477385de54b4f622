# Saver with its defaults and half the arena's episodes, and then without each of its parts.
# It takes about half an hour on two cores. docs/saver.md says how to run it.
extends: arena
methods: &saver examples.saver:Saver
baseline: *saver
iterations: 25
warmup_iterations: 2
eval_every: 5
tune: null
extra:
  - {envs: &envs [counting, maze, running_total, witnesses], methods: *saver, prior: 0}
  - {envs: *envs, methods: *saver, failure_share: 0}
  - {envs: *envs, methods: *saver, replay_updates: 3}
  - {envs: [maze, witnesses], methods: *saver, cut_loops: false}
