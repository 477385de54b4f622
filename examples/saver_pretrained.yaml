# Saver with SmolLM2, to set beside the arms of `pretrained`. docs/saver.md has its protocol.
# It takes about an hour and a half on two cores, and needs the reasoning-gym extra.
extends: pretrained
methods: &saver examples.saver:Saver
baseline: *saver
seeds: 6
replay_updates: 2  # as many as the other replay arms make
blas: torch
