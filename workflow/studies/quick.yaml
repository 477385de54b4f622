# Every setting and the paper's three arms, in minutes on a laptop. It shows that the suite works:
# one seed and short runs cannot rank the methods.
scale: mini
envs: all
methods: [on_policy, per, freshper]
tau: [10, 30]
seeds: 1
extra:
  - {envs: frozenlake, methods: freshper_is}
iterations: 30
eval_every: 6
eval_episodes: 128
