# Saver with SmolLM2, to set beside the arms of `pretrained`. docs/saver.md has its protocol.
# It takes about two hours on two cores, and needs the reasoning-gym extra.
extends: pretrained
methods: &saver examples.saver:Saver
baseline: *saver
replay_updates: 2  # as many as the other replay arms make
blas: torch
