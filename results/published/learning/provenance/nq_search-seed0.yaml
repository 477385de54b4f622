format: 1
env: nq_search
method: on_policy
tau: null
seed: 0
scale: mini
label:
  title: NQ Search (generated)
  metric: success
  figure: text
  default_tau: 30.0
environment: freshper.envs.search:Search
rules:
  max_turns: 3
  format_penalty: 0.15
  data:
    generator: freshper.mini.problems:search_questions
  held_out: 0.2
  corpus:
    generator: freshper.mini.problems:search_corpus
  retriever:
    kind: bm25
  top_k: 3
model: miniature
warm_start:
  until: success
  reaches: 0.15
  learning_rate: 0.003
  batch_size: 32
  max_steps: 3000
  check_every: 10
  check_episodes: 128
  mistake_rate: 0.2
iterations: 200
batch_size: 32
group_size: 4
context: 12800
reply_tokens: 6
temperature: 0.99
learning_rate: 0.0005
warmup_iterations: 10
max_grad_norm: 1.0
gamma: 1.0
ratio_clip: 0.2
advantage_clip: 20.0
kl_loss: 0.05
kl_reward: 0.1
entropy_bonus: 0.01
replay_updates: 2
capacity: 5000
alpha: 0.6
beta: 0.4
epsilon: 1.0e-06
priority: reward
importance_weights: false
age_unit: updates
whiten_replay: false
eval_every: 50
eval_episodes: 256
eval_split: test
learner: torch
sampler: transformers
dtype: float32
zero_stage: 2
cpu_offload: false
gradient_checkpointing: false
micro_batch_tokens: 1536
parallel_episodes: 128
kv_cache_gb: 1.0
max_logprob_gap: 0.25
threads: 1
checkpoint_every: 50
