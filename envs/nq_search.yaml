environment: freshper.envs.search:Search
label: {title: NQ Search}
rules:
  data: {hub: RUC-NLPIR/FlashRAG_datasets, config: nq}
  corpus: {hub: PeterJinGo/wiki-18-corpus, file: wiki-18.jsonl.gz}
  max_turns: 5
  format_penalty: 0.15
iterations: 300
context: 12800
reply_tokens: 4096
stop_strings: [</search>, </answer>]
group_size: 4
advantage_clip: 20
kl_loss: 0.05
kl_reward: 0.1
entropy_bonus: 0.01
scales:
  mini:
    data: {generator: "freshper.mini.problems:search_questions"}
    corpus: {generator: "freshper.mini.problems:search_corpus"}
    max_turns: 3
    warm_start: {reaches: 0.15}
  small:
    corpus: {hub: PeterJinGo/wiki-18-corpus, file: wiki-18.jsonl.gz, first: 2000000}  # BM25's limit
    context: 2048
    reply_tokens: 512
    max_turns: 3
  gpu:
    corpus: {hub: PeterJinGo/wiki-18-corpus, file: wiki-18.jsonl.gz, first: 2000000}  # BM25's limit
    reply_tokens: 512
  paper:
    model: Qwen/Qwen2.5-7B-Instruct
    zero_stage: 3
    gradient_checkpointing: true
    offload_reference: true  # its 15 GB are needed for long episodes
    retriever:
      kind: e5
      model: intfloat/e5-base-v2
      index: {hub: PeterJinGo/wiki-18-e5-index, parts: [part_aa, part_ab]}
