# The paper's models and sizes. The other values are the defaults in freshper/config/spec.py.
model: Qwen/Qwen2.5-0.5B-Instruct
device: cuda
learner: deepspeed
sampler: vllm
dtype: bfloat16
offload_reference: false
micro_batch_tokens: auto
kv_cache_gb: 12
age_unit: iterations  # as the authors' code counts
final_eval: whole
checkpoint_every: null
checkpoint_minutes: 60  # and on notice
log_episodes: 32  # keeps the log of the longest setting under 1 GB
stop_patience: 600  # a search of wiki-18 takes minutes
