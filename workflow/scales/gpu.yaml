# Instruct models of 0.5B to 3B on one GPU. A warm start would teach them to answer without reasoning.
model: Qwen/Qwen2.5-0.5B-Instruct
device: cuda
learner: deepspeed
sampler: vllm
dtype: bfloat16
micro_batch_tokens: auto
kv_cache_gb: 6
iterations: 100
group_size: 8
context: 4096
reply_tokens: 1024
learning_rate: 3e-6  # with lora_rank, take about ten times as much
advantage_clip: 20
label: {default_tau: 30}  # as at the smaller scales
eval_episodes: 256
final_eval: 1024
checkpoint_every: null
checkpoint_minutes: 30
