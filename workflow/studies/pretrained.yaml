# Does replay help a pretrained model? docs/protocol.md has its protocol.
# It takes about thirteen hours on two cores, and needs the reasoning-gym extra.
scale: small
envs: needle_haystack
methods: [on_policy, batch_per, per, freshper, freshper_auto]
seeds: 8
iterations: 60
eval_every: 10
final_eval: 512
threads: 1
learner: torch  # on a CPU, faster than DeepSpeed and vLLM in half the memory
sampler: transformers
blas: numpy  # on an AMD EPYC, a seventh less time than torch
tune:
  trials: 5
  space:
    learning_rate: [5e-6, 1e-5, 2e-5, 4e-5, 8e-5]
    advantage_clip: [20]
    group_size: [4]
