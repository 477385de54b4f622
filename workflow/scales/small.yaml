# Small pretrained models on real data: one GPU, or a patient CPU.
model: HuggingFaceTB/SmolLM2-135M-Instruct
warm_start:  # these models do not keep to the answer format unaided
  until: valid
  reaches: 0.8
  learning_rate: 1e-4
  batch_size: 8
  max_steps: 200
  check_every: 10
  check_episodes: 16
learner: deepspeed
sampler: vllm
iterations: 100
batch_size: 16
learning_rate: 5e-6
capacity: 5000
label: {default_tau: 30}
eval_every: 20
micro_batch_tokens: 2048
kv_cache_gb: 2
