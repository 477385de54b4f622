"""Keyword search, in the trainer's process."""

import re
import sys
from collections.abc import Sequence

import bm25s
import numpy as np

from freshper.data.cache import cached
from freshper.errors import UserError
from freshper.retrieval.corpus import Corpus, Passage, StoredCorpus

MAX_PASSAGES = 2_000_000


class Bm25Retriever:
    def __init__(self, corpus: Corpus) -> None:
        if len(corpus) > MAX_PASSAGES:
            raise UserError(
                f"retriever: bm25 takes at most {MAX_PASSAGES:,} passages, not {len(corpus):,}. "
                "Use e5 or a server."
            )
        self.corpus = corpus
        if isinstance(corpus, StoredCorpus):
            key = corpus.fingerprint, bm25s.__version__
            folder = cached("bm25", key, lambda draft: _build_index(corpus).save(draft, show_progress=False))
            self.index = bm25s.BM25.load(folder, show_progress=False)
        else:
            self.index = _build_index(corpus)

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


def _build_index(corpus: Corpus) -> bm25s.BM25:
    # Interning keeps one copy of each word in memory.
    passages = [list(map(sys.intern, _words(corpus[row].contents))) for row in range(len(corpus))]
    if not any(passages):
        raise UserError("corpus: no passage has a word in it. Check that it names the right file.")
    index = bm25s.BM25()
    index.index(passages, show_progress=False)
    return index


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
