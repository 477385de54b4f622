"""Keyword search, in the process."""

import re
from collections.abc import Sequence

import bm25s
import numpy as np

from freshper.envs.retrieval.base import Passage


class Bm25Retriever:
    def __init__(self, corpus: Sequence[Passage]) -> None:
        self.corpus = corpus
        self.index = bm25s.BM25()
        self.index.index([_words(passage.contents) for passage in corpus], show_progress=False)

    def search(self, queries: Sequence[str], top_k: int) -> list[list[Passage]]:
        return [self._best(query, top_k) for query in queries]

    def prepare(self) -> dict[str, str]:
        return {}

    def _best(self, query: str, top_k: int) -> list[Passage]:
        """Only passages that share a word with the query. Of equal scores the earlier passage wins."""
        scores = self.index.get_scores_from_ids(self.index.get_tokens_ids(_words(query)))
        rows = np.flatnonzero(scores > 0)
        if len(rows) > top_k:
            rows = rows[scores[rows] >= np.partition(scores[rows], -top_k)[-top_k]]
        return [self.corpus[row] for row in rows[np.argsort(-scores[rows], kind="stable")[:top_k]]]


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
