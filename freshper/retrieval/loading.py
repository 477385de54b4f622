"""From rules to a retriever, once per process, importing only what its kind needs."""

from functools import cache
from pathlib import Path

from freshper.data.cache import stamp
from freshper.envs.sharing import one_at_a_time
from freshper.retrieval.base import Retriever
from freshper.retrieval.corpus import open_corpus
from freshper.retrieval.rules import E5, CorpusSource, RetrieverRules, Server


def load_retriever(rules: RetrieverRules, corpus: CorpusSource | None) -> Retriever:
    if isinstance(rules, Server):
        from freshper.retrieval.server import ServerRetriever

        return ServerRetriever(rules)
    return _embedded(rules, corpus, stamp(corpus) if isinstance(corpus, Path) else None)


@one_at_a_time
@cache
def _embedded(rules: RetrieverRules, corpus: CorpusSource, _stamp: object) -> Retriever:
    if isinstance(rules, E5):
        from freshper.retrieval.e5 import E5Retriever

        return E5Retriever(rules, open_corpus(corpus))
    from freshper.retrieval.bm25 import Bm25Retriever

    return Bm25Retriever(open_corpus(corpus))
