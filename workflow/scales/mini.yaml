# Miniature policies on any CPU, offline. Each setting's own values are under `scales:` in envs/.
model: miniature
warm_start:
  until: success
  reaches: 0.3
  learning_rate: 3e-3
  batch_size: 32
  max_steps: 3000
  check_every: 10
  check_episodes: 128
iterations: 200
batch_size: 32
reply_tokens: 6
learning_rate: 5e-4
capacity: 5000
label: {default_tau: 30}
eval_every: 20
eval_episodes: 256
micro_batch_tokens: 4096
threads: 1
checkpoint_every: 50
