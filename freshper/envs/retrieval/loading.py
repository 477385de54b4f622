"""From rules to a retriever, once per process, importing only what its kind needs."""

from functools import cache
from pathlib import Path

from freshper.envs.data.cache import stamp
from freshper.envs.retrieval.base import Retriever
from freshper.envs.retrieval.corpus import open_corpus
from freshper.envs.retrieval.rules import E5, CorpusSource, RetrieverRules, Server
from freshper.envs.sharing import one_at_a_time


def load_retriever(rules: RetrieverRules, corpus: CorpusSource | None) -> Retriever:
    if isinstance(rules, Server):
        from freshper.envs.retrieval.server import ServerRetriever

        return ServerRetriever(rules)
    return _embedded(rules, corpus, stamp(corpus) if isinstance(corpus, Path) else None)


@one_at_a_time
@cache
def _embedded(rules: RetrieverRules, corpus: CorpusSource, _stamp: object) -> Retriever:
    if isinstance(rules, E5):
        from freshper.envs.retrieval.e5 import E5Retriever

        return E5Retriever(rules, open_corpus(corpus))
    from freshper.envs.retrieval.bm25 import Bm25Retriever

    return Bm25Retriever(open_corpus(corpus))
