# The laptop-scale comparison, with seeds enough for intervals. It takes most of a day on two cores.
scale: mini
envs: all
methods: [on_policy, per, freshper, epochs]
seeds: 5
extra:
  - {envs: [sokoban_simple, frozenlake], methods: freshper, tau: [10, 30, 100, inf]}
  - {envs: [sokoban_simple, frozenlake], methods: [freshper_is, uniform, recency]}
