"""Run under torchrun on two ranks, which search unequally often."""

import json
import sys
from functools import partial
from pathlib import Path

from freshper.envs import make
from freshper.ranks import Ranks
from freshper.retrieval.e5 import E5Retriever
from freshper.retrieval.pooling import pooled_searches
from freshper.rollout.env_threads import EnvThreads

ranks, folder = Ranks.join(), Path(sys.argv[1])
PASSAGES = {
    "insect food": "Bees make honey.",
    "eruption": "The volcano buried Pompeii.",
    "music": "A violin.",
}
if ranks.is_main_process:
    (folder / "corpus.jsonl").write_text("\n".join(json.dumps({"text": text}) for text in PASSAGES.values()))
    (folder / "data.csv").write_text("question,answer\nq,a\nr,b\n")
ranks.wait()
rules = {"data": str(folder / "data.csv"), "corpus": str(folder / "corpus.jsonl"), "top_k": 1}
env = make("nq_search", "mini", retriever={"kind": "e5", "model": "intfloat/e5-small-v2"}, **rules)
scans, scan = [], E5Retriever.search
E5Retriever.search = lambda self, queries, top_k: scans.append(queries) or scan(self, queries, top_k)

with pooled_searches(ranks.node):
    for query in [["insect food"], ["eruption", "music"]][ranks.rank]:
        env.reset()
        assert PASSAGES[query] in env.step(f"<search>{query}</search>").observation.text
assert scans == ([["insect food", "eruption"], ["music"]] if ranks.is_main_process else [])


def search_alone(query):
    own = type(env)(env.rules)
    own.reset()
    return own.step(f"<search>{query}</search>").observation.text


queries, found = list(PASSAGES) * (1 + 2 * ranks.rank), {}
with pooled_searches(ranks.node), EnvThreads(4, patience=60) as threads:
    for number, query in enumerate(queries):
        threads.submit(number, partial(search_alone, query))
    while len(found) < len(queries):
        found |= threads.results(wait=True)
assert all(PASSAGES[query] in found[number] for number, query in enumerate(queries))
assert bool(scans) == ranks.is_main_process
sys.stdout.write("passed\n")
ranks.wait()
ranks.leave()
