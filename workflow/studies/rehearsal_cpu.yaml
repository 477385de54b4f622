# `rehearsal`, changed only where a CPU forces it: small models, short episodes and few of them,
# and stand-ins for the hub's repositories, made from the rows in FRESHPER_TEST_DATA.
extends: rehearsal
device: cpu
jobs:
  all: {gpus: 0, cpus: 1, memory_gb: 12, hours: 2}
  aime: {nodes: 2}  # ZeRO-3 across nodes
model: HuggingFaceTB/SmolLM2-135M-Instruct
warm_start:  # these models do not keep to the answer format unaided
  until: valid
  reaches: 0.7
  learning_rate: 2e-4
  batch_size: 1
  max_steps: 60
  check_every: 15
  check_episodes: 2
batch_size: 2
context: 300
reply_tokens: 12
eval_every: 2
eval_episodes: 2
final_eval: sample
micro_batch_tokens: 1024
kv_cache_gb: 0.25
per_env:
  nq_search:
    data: {hub: "stand-in:RUC-NLPIR/FlashRAG_datasets", config: nq}
    corpus: {hub: "stand-in:PeterJinGo/wiki-18-corpus", file: wiki-18.jsonl.gz}
    retriever:
      kind: e5
      model: intfloat/e5-small-v2
      index: {hub: "stand-in:PeterJinGo/wiki-18-e5-index", parts: [part_aa, part_ab]}
    batch_size: 4
    context: 768
    reply_tokens: 24
  # In so few turns, a group's episodes differ in reward only if some replies are still malformed.
  sokoban_simple: &half_taught
    batch_size: 4
    warm_start: {reaches: 0.25, check_every: 3, check_episodes: 4}
  sokoban_hard: *half_taught
  cliffwalking: *half_taught
  # Only a success gives the next three a gradient, and guesses rarely succeed.
  frozenlake: {batch_size: 8, context: 230}
  aime:
    data: {hub: "stand-in:AI-MO/aimo-validation-aime"}
    held_out: 0.9  # leaves so few problems that the warm start learns some answers by heart
    batch_size: 4
    context: 768
  gsm8k:
    data: {hub: "stand-in:openai/gsm8k", config: main}
    warm_start: {batch_size: 2, check_every: 10, check_episodes: 4}
    batch_size: 32
    context: 384
    reply_tokens: 16
  geoqa:
    data: {hub: "stand-in:leonardPKU/GEOQA_R1V_Train_8K"}
    model: HuggingFaceTB/SmolVLM-256M-Instruct
    image_side: 512  # its own default would enlarge every picture to 17 tiles
    batch_size: 4
    eval_episodes: 1
  frozenlake_vlm:
    model: HuggingFaceTB/SmolVLM-256M-Instruct
    image_side: 512
    context: 280  # two pictures
    eval_episodes: 1
