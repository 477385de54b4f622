# Every setting of `paper`, with its own values, for two iterations. It shows that the study runs on a
# cluster and measures what it will cost there. It compares nothing. See docs/cluster.md.
extends: paper
rehearses: paper
seeds: 1
iterations: 2
eval_every: 1
checkpoint_every: 1
# The arms of the paper's table and figures, and each further method of the study once.
methods: [on_policy, per, freshper]
tau: null
extra:
  - {envs: [sokoban_simple, frozenlake], methods: freshper, tau: [500, 1000, 1500]}
  - {envs: frozenlake, methods: [freshper_is, epochs, uniform], tau: 500}
