# Can saver match the arena's best arms from half their episodes? docs/saver.md has its protocol.
# It takes about an hour on two cores. docs/saver.md says how to run it.
extends: saver_parts.yaml
methods: ["examples.saver:Saver", freshper]
baseline: freshper
extra: []
tune:  # as in the arena, but with twice the updates on a batch, and so as many in a run
  trials: 24
  seeds: [1000]
  design_seed: 0
  finalists: 3
  centre_of: 4
  final_seeds: [1001, 1002]
  space:
    learning_rate: log:2e-5..3e-3
    advantage_clip: log:0.1..10
    group_size: [1, 2, 4, 8]
    gamma: [0.7, 1]
    replay_updates: log:2..31
    alpha: 0.1..1.2
    tau: log:10..1000
  per_method:
    examples.saver:Saver: {prior: "log:0.5..8"}
