"""Keyword search, in the process."""

import re
import sys
from collections.abc import Sequence
from pathlib import Path

import bm25s
import numpy as np

from freshper.data.cache import cached
from freshper.errors import UserError
from freshper.retrieval.base import Passage
from freshper.retrieval.corpus import Corpus, StoredCorpus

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
            folder = cached("bm25", key, lambda draft: _index(corpus).save(draft, show_progress=False), _open)
            self.index = _open(folder)
        else:
            self.index = _index(corpus)

    def search(self, queries: Sequence[str], top_k: int) -> list[list[Passage]]:
        return [self._best(query, top_k) for query in queries]

    def prepare(self) -> dict[str, str]:
        return {"corpus": self.corpus.fingerprint}

    def _best(self, query: str, top_k: int) -> list[Passage]:
        """Only passages that share a word with the query. Of equal scores the earlier passage wins."""
        scores = self.index.get_scores_from_ids(self.index.get_tokens_ids(_words(query)))
        rows = np.flatnonzero(scores > 0)
        if len(rows) > top_k:
            rows = rows[scores[rows] >= np.partition(scores[rows], -top_k)[-top_k]]
        return [self.corpus[row] for row in rows[np.argsort(-scores[rows], kind="stable")[:top_k]]]


def _open(folder: Path) -> bm25s.BM25:
    return bm25s.BM25.load(folder, show_progress=False)


def _index(corpus: Corpus) -> bm25s.BM25:
    passages = [list(map(sys.intern, _words(corpus[row].contents))) for row in range(len(corpus))]
    if not any(passages):
        raise UserError("corpus: no passage has a word in it. Check that it names the right file.")
    index = bm25s.BM25()
    index.index(passages, show_progress=False)
    return index


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold())
