# Twenty-one methods on four audited tasks, each tuned alike. docs/protocol.md has its protocol.
# It takes about a day on two cores: run and publish a setting at a time, with `envs=`.
scale: mini
envs: [counting, maze, running_total, witnesses]
methods: [on_policy, epochs, grpo, raft, uniform, per, freshper, freshper_no_decay, freshper_auto, fifo,
          asymre, vespo, rtpg, repo, exgrpo, dots, ssr, spear, rollout_replay, dapo, batch_per]
seeds: [10, 11, 12, 13, 14, 15, 16, 17]
iterations: 50
warmup_iterations: 3
equal_episodes: true
warm_start: {sets: 2}
eval_every: 10
eval_episodes: 128
final_eval: 1200  # of which over 1,000 are distinct
checkpoint_every: 200
tune:
  trials: 24
  seeds: [1000]
  design_seed: 0
  finalists: 3
  centre_of: 4
  final_seeds: [1001, 1002]
  ladder: {method: on_policy, iterations: [12, 25, 100, 200, 400, 800]}
  space:  # for every method that reads the key
    learning_rate: log:2e-5..3e-3
    advantage_clip: log:0.1..10
    group_size: [1, 2, 4, 8]
    gamma: [0.7, 1]  # a range would never try 1, and under GRPO any discount punishes the slower of two successes
    batch_updates: log:1..16
    replay_updates: log:1..15
    replay_ratio: log:1..16
    minibatches: [1, 4]
    alpha: 0.1..1.2
    tau: log:10..1000
  per_method:
    fifo: {capacity: "log:32..2048", positive_bias: 0..0.9}
    asymre: {capacity: "log:32..2048", positive_bias: 0..0.9, baseline_shift: -0.5..0}
    vespo: {capacity: "log:32..2048", positive_bias: 0..0.9}
    rtpg: {window: "log:2..6"}
    repo: {stored_groups: [1, 2]}
    exgrpo: {replay_share: 0.1..0.75, shaping: "log:0.03..1"}
    dots: {replay_share: 0.1..0.75, stored_batches: "log:1..16"}
    ssr: {advantage_power: 0..2, store_size: "log:0.25..16"}
    spear: {replay_threshold: "log:0.1..2", replay_ramp: 0.05..1}
    rollout_replay: {replays_per_fresh: "log:0.25..4", max_age: "log:2..50"}
    dapo: {max_rounds: "log:1..4"}
