# Saver's arm of the arena on maze, with its tuned values, but without the cutting of loops.
# It takes about three minutes on two cores. docs/saver.md says how to run it.
extends: arena
envs: maze
methods: &saver examples.saver:Saver
baseline: *saver
tune: null
learning_rate: 1.88e-3
replay_updates: 9
prior: 7.44
cut_loops: false
