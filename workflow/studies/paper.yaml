# The paper's experiments, with what it lacks: three seeds, controls for the extra updates, and small τ.
scale: paper
envs: all
methods: [on_policy, per, freshper, epochs, uniform]
tau: [20, 100, 500, 1000, 1500, inf]
seeds: 3
extra:
  - {envs: frozenlake, methods: freshper_is, tau: [500, 1000]}
