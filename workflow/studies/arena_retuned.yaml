# The arena's first setting, tuned again with other points and seeds, to show how far its ranking moves.
# It takes one to two hours on two cores. To start from the arena's weights, see docs/protocol.md.
extends: arena
envs: counting
tune:
  design_seed: 1
  seeds: [1003]  # odd, so these trials start from the other set of weights
  final_seeds: [1004, 1005]
  ladder: null
