"""One search for all the threads and ranks of a node, since a flat index is read whole for every batch."""

from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any, NamedTuple, Protocol

from freshper.envs.sharing import Relay
from freshper.retrieval.base import Passage
from freshper.retrieval.loading import load_retriever
from freshper.retrieval.rules import E5, CorpusSource, RetrieverRules


class Node(Protocol):
    """The processes on one machine."""

    @property
    def size(self) -> int: ...

    @property
    def is_main_process(self) -> bool: ...

    def gather(self, items: Sequence[Any]) -> list[Any]: ...

    def broadcast(self, value: Any) -> Any: ...


class Lookup(NamedTuple):
    retriever: RetrieverRules
    corpus: CorpusSource | None
    top_k: int


Found = dict[tuple[Lookup, str], list[Passage]]
_node: ContextVar[Node | None] = ContextVar("node", default=None)
_waiting: SimpleQueue[tuple[list[tuple[Lookup, str]], Future[Found]]] = SimpleQueue()
_relay = Relay()


@contextmanager
def pooled_searches(node: Node) -> Iterator[None]:
    """Every rank of the node must enter. One that has played its episodes waits on the others' searches."""
    before = _node.set(node)
    try:
        yield
    finally:
        _node.reset(before)
    while _exchange(node, []):
        pass


def search(lookup: Lookup, queries: Sequence[str]) -> list[list[Passage]]:
    asked = [(lookup, query) for query in queries]
    if isinstance(lookup.retriever, E5):
        future = Future[Found]()
        _waiting.put((asked, future))
        found = _relay.result(future, _answer_the_waiting)
    else:  # BM25's cost is by the query, and a server pools for itself
        found = _answer(asked)
    return [found[one] for one in asked]


def _answer_the_waiting() -> None:
    """The queries that come in during one search make up the next."""
    node, waiting = _node.get(), [_waiting.get() for _ in range(_waiting.qsize())]
    asked = [one for some, _ in waiting for one in some]
    try:
        found = _exchange(node, asked) if node else _answer(asked)
    except BaseException as error:  # each thread raises it
        for _, future in waiting:
            future.set_exception(error)
    else:
        for _, future in waiting:
            future.set_result(found)


def _exchange(node: Node, asked: list[tuple[Lookup, str]]) -> Found:
    """Empty once no rank has anything left to ask."""
    if not (everyones := node.gather(asked)):
        return {}
    if not node.is_main_process:
        return node.broadcast(None)
    from freshper.retrieval.e5 import more_threads

    with more_threads(node.size):  # those of the waiting ranks
        return node.broadcast(_answer(everyones))


def _answer(asked: list[tuple[Lookup, str]]) -> Found:
    distinct = dict.fromkeys(asked)  # the episodes of a group often ask the same
    found: Found = {}
    for lookup in dict.fromkeys(lookup for lookup, _ in distinct):
        queries = [query for other, query in distinct if other == lookup]
        passages = load_retriever(lookup.retriever, lookup.corpus).search(queries, lookup.top_k)
        found |= {(lookup, query): some for query, some in zip(queries, passages, strict=True)}
    return found
