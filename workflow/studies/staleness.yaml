# When does decay matter? docs/protocol.md has its protocol.
# It takes about five hours on two cores: run and publish a setting or a seed at a time.
scale: mini
envs: &envs [sokoban_simple, gsm8k]
methods: &methods [freshper, freshper_auto]
tau: [10, 100, 1000, inf]
seeds: [5, 6, 7, 8, 9]  # the leaderboard's own were seen before this was written
iterations: 200
capacity: 12500  # 390 batches, as in the paper
eval_every: 40
per_env:  # FreshPER's winners on the leaderboard
  sokoban_simple: {learning_rate: 1e-3, advantage_clip: 2, group_size: 1, alpha: 0.3, label: {default_tau: 10}}
  gsm8k: {learning_rate: 1.5e-3, advantage_clip: 20, group_size: 2, alpha: 0.3, label: {default_tau: 100},
          problem_pool: 256}
extra:
  - {envs: *envs, methods: *methods, capacity: 512}
  - {envs: *envs, methods: *methods, sweep: {iterations: [200, 400], replay_updates: [2, 8]}}
  - {envs: *envs, methods: *methods, iterations: 800, capacity: 25000}
  # On-policy's winners of 24 trials.
  - {envs: sokoban_simple, methods: on_policy, learning_rate: 5e-4, advantage_clip: 20, group_size: 4,
     sweep: {iterations: [200, 400, 800]}}
  - {envs: gsm8k, methods: on_policy, learning_rate: 1e-3, advantage_clip: 20, group_size: 1,
     sweep: {iterations: [200, 400, 800]}}
