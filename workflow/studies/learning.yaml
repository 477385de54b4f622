# Do the miniature policies learn at all? On-policy training alone, at the scale's default length.
scale: mini
envs: all
methods: on_policy
stop_strings: []  # as in the published runs
seeds: 3
eval_every: 50
