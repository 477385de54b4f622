# The paper's nine settings and three arms, on one GPU with 80 GB. It has never run on a GPU.
# This departs from the paper, which trains all weights: the 3B and 7B models train LoRA adapters here, at ten times
# the paper's learning rate. That rate is a rule of thumb, the same for every arm, and was not tuned.
# Expect about a week of an H100 for each seed. docs/one-gpu.md has the estimate.
scale: paper
envs: all
methods: [on_policy, per, freshper]
seeds: 3
per_env:
  nq_search:
    <<: &lora {lora_rank: 32, learning_rate: 1e-5, zero_stage: 2}
    label: {title: NQ Search (LoRA)}
  aime: {<<: *lora, label: {title: AIME (LoRA)}}
  frozenlake_vlm: {<<: *lora, label: {title: "FrozenLake (vision, LoRA)"}}
  geoqa: {<<: *lora, label: {title: GeoQA (LoRA)}}
jobs:
  all: {gpus: 1, cpus: 8, memory_gb: 64}
  nq_search: {memory_gb: 128}  # the search index takes 65 GB
