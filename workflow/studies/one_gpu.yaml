# Does replay beat on-policy GRPO with a real model? Its 32 trials and 24 runs should take under a day on one H100.
# docs/one-gpu.md has the estimate, and says how to send us your results. It has never run on a GPU.
model: Qwen/Qwen2.5-0.5B-Instruct  # change this line for another model
scale: gpu
envs: [gsm8k, sokoban_simple]
methods: [on_policy, epochs, per, freshper]
baseline: on_policy
backbone: grpo
seeds: 3
tune:  # every arm tries the same four rates, on the validation split
  trials: 4
  seeds: [1000]
  space:
    learning_rate: [5e-7, 1.5e-6, 5e-6, 1.5e-5]  # with lora_rank, take ten times these
    advantage_clip: [20]
    group_size: [8]
jobs:
  all: {gpus: 1, cpus: 8, memory_gb: 64, hours: 4}
