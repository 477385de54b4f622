# Small pretrained models on real data, with DeepSpeed and vLLM.
scale: small
envs: [nq_search, gsm8k, aime, geoqa]
methods: [on_policy, per, freshper]
seeds: 3
