# The laptop-scale comparison, with seeds enough for verdicts. docs/protocol.md has its protocol.
# It takes eight hours or more on two cores: run and publish a setting at a time, with `envs=`.
scale: mini
envs: all
methods: [on_policy, per, freshper, freshper_auto, epochs]
tau: 30  # in updates. The default, named before any run; the claims about FreshPER are judged at it
stop_strings: []  # as in the published runs
seeds: 5
iterations: 200
extra:
  - {envs: [sokoban_simple, frozenlake], methods: freshper, tau: [10, 30, 100, inf]}
  - {envs: [sokoban_simple, frozenlake], methods: [freshper_is, uniform, recency, rtpg]}
  # The scale's 5,000 places would hardly ever evict. 512 is the middle of the grid in reuse.yaml.
  - {envs: [sokoban_simple, frozenlake], methods: fifo, capacity: 512}
