"""Keyword search in the trainer's process, with no stemming and no list of stop words."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

import bm25s
import numpy as np

from freshper.data.cache import cached
from freshper.errors import UserError
from freshper.retrieval.corpus import Corpus, Passage

MAX_PASSAGES = 2_000_000


class Bm25Retriever:
    def __init__(self, corpus: Corpus) -> None:
        if len(corpus) > MAX_PASSAGES:
            raise UserError(f"corpus: bm25 takes at most {MAX_PASSAGES:,} passages. Use e5 or a server.")
        self.corpus = corpus
        folder = cached("bm25", (corpus.fingerprint, bm25s.__version__), self._write_index)
        self.index = bm25s.BM25.load(folder, show_progress=False)

    def prepare(self) -> dict[str, str]:
        return {"corpus": self.corpus.fingerprint}

    def search(self, queries: Sequence[str], top_k: int) -> list[list[Passage]]:
        return [self._best_passages(query, top_k) for query in queries]

    def _best_passages(self, query: str, top_k: int) -> list[Passage]:
        """Return only passages that share a word with the query. Of equal scores the earlier one wins."""
        scores = self.index.get_scores_from_ids(self.index.get_tokens_ids(_words(query)))
        rows = np.flatnonzero(scores > 0)
        if len(rows) > top_k:  # This spares sorting them all.
            lowest_kept = np.partition(scores[rows], -top_k)[-top_k]
            rows = rows[scores[rows] >= lowest_kept]
        best_first = rows[np.argsort(-scores[rows], kind="stable")]
        return [self.corpus[row] for row in best_first[:top_k]]

    def _write_index(self, folder: Path) -> None:
        # Interning keeps one copy of each word in memory.
        words = [list(map(sys.intern, _words(self.corpus[row].contents))) for row in range(len(self.corpus))]
        if not any(words):
            raise UserError("corpus: no passage has a word in it. Check that it names the right file.")
        index = bm25s.BM25()
        index.index(words, show_progress=False)
        index.save(folder, show_progress=False)


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
