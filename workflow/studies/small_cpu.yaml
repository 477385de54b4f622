# The part of `small` that a CPU can train. One seed, so a demonstration.
# The values were set by a timing trial, not tuned. docs/findings.md describes the two data files.
scale: small
envs: nq_search
methods: [on_policy, per, freshper]
stop_strings: []  # as in the published runs
reply_tokens: 32  # likewise
seeds: 1
iterations: 30
eval_every: 15
batch_size: 8
warm_start: {batch_size: 4}
threads: 1
per_env:
  nq_search:
    data: data/nq/questions.jsonl
    corpus: data/nq/corpus.jsonl
    top_k: 1
    max_turns: 2
