# Every method, tuned alike and then compared at equal episodes. docs/protocol.md has its protocol.
# It takes ten hours or more on two cores: run and publish a setting at a time, with `envs=`.
scale: mini
envs: [sokoban_simple, frozenlake_vlm, gsm8k]
methods: [on_policy, epochs, batch_per, uniform, recency, per, freshper, freshper_auto, fifo, rtpg,
          repo, exgrpo, dots, ssr, spear, dapo]
seeds: 5
iterations: 200
equal_episodes: true
per_env:
  gsm8k: {problem_pool: 256}  # three passes in groups of 8, as in RePO's script, and more in smaller groups
tune:
  trials: 6
  seeds: [1000]
  more_trials: {on_policy: 24, epochs: 24}
  space:  # for every method that reads the key
    learning_rate: [1.5e-4, 2.5e-4, 5e-4, 1e-3, 1.5e-3, 2.5e-3]
    advantage_clip: [0.2, 2, 20]
    group_size: [1, 2, 4, 8]
    replay_updates: [1, 2, 4]
    alpha: [0.3, 0.6, 1]
    tau: [10, 30, 100]
  per_method:
    fifo: {capacity: [64, 512, 4096], replay_ratio: [2, 3, 5]}
    rtpg: {window: [2, 4, 8]}
    repo: {stored_groups: [1, 2]}
    exgrpo: {replay_share: [0.25, 0.5, 0.75], shaping: [0.03, 0.1, 0.3]}
    dots: {replay_share: [0.25, 0.5, 0.75], stored_batches: [1, 2, 4]}
    ssr: {advantage_power: [0.5, 1, 2], store_size: [0.25, 0.5, 2]}
    spear: {replay_threshold: [0.25, 0.5, 1.5], replay_ramp: [0.1, 0.5, 1]}
    dapo: {max_rounds: [2, 4, 10]}
