"""Settings that need no class: data with a reward function, and reasoning-gym's tasks."""
