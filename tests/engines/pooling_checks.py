"""Run under torchrun on two ranks, which search unequally often."""

import json
import sys
from pathlib import Path

from freshper.envs import make
from freshper.envs.retrieval.e5 import E5Retriever
from freshper.envs.retrieval.pooling import pooled_searches
from freshper.ranks import Ranks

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
sys.stdout.write("passed\n")
ranks.wait()
ranks.leave()
