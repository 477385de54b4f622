"""What environments share, under `env_threads`."""

import asyncio
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from paced import PATIENCE
from support import spec_for

from freshper.data import loading
from freshper.engines.build import build_collector
from freshper.errors import UserError
from freshper.policy.source import ModelSource
from freshper.retrieval import pooling
from freshper.retrieval.bm25 import Bm25Retriever
from freshper.retrieval.corpus import Passage
from freshper.retrieval.rules import E5
from freshper.training.problems import evaluation_tasks


def at_once(work, items):
    with ThreadPoolExecutor(len(items)) as threads:
        return list(threads.map(work, items))


def test_data_and_retriever_are_loaded_once(search, lookup, monkeypatch):
    loads = []

    def slowed(load):
        def call(*arguments, **keywords):
            loads.append(load)
            time.sleep(0.05)
            return load(*arguments, **keywords)

        return call

    monkeypatch.setattr(loading, "_read_source", slowed(loading._read_source))
    monkeypatch.setattr(Bm25Retriever, "__init__", slowed(Bm25Retriever.__init__))
    found = at_once(lambda query: lookup(search(top_k=1), query), ["bees", "volcano", "bow"] * 2)
    assert [text.split('"')[1] for text in found] == ["Honey", "Vesuvius", "Violin"] * 2
    assert len(loads) == 2


def test_sympy_gives_each_thread_its_own_verdict(maths, jsonl):
    data = jsonl([{"question": "q", "answer": "(x+1)^2"}])

    def graded(number):
        env = maths(data)
        env.reset()
        return env.step(f"<answer>x^2+{number}x+1</answer>").success

    assert at_once(graded, range(1, 5)) == [False, True, False, False]


@pytest.mark.parametrize("fails", [False, True])
def test_dense_queries_that_wait_for_a_search_share_the_next(monkeypatch, fails):
    batches, under_way = [], threading.Event()

    def scan(queries, top_k):
        batches.append(sorted(queries))
        under_way.set()
        while len(batches) == 1 and pooling._waiting.qsize() < 3:
            time.sleep(0.001)
        if fails and len(batches) == 2:
            raise UserError("broken")
        return [[Passage(query, "")] for query in queries]

    def asked(query):
        assert query == "a" or under_way.wait(PATIENCE)
        try:
            request = pooling.SearchSetup(E5(kind="e5", model="m"), None, 1), query
            return pooling.search([request])[request][0].id
        except UserError as error:
            return str(error)

    monkeypatch.setattr(pooling, "load_retriever", lambda *_: SimpleNamespace(search=scan))
    assert at_once(asked, "abcb") == (["a", *["broken"] * 3] if fails else list("abcb"))
    assert batches == [["a"], ["b", "c"]]


@pytest.fixture
def rewards(text_model, jsonl, tmp_path, monkeypatch):
    def play(function):
        monkeypatch.setitem(sys.modules, "threaded_rewards", SimpleNamespace(score=function))
        data = jsonl([{"question": f"q{number}", "answer": "1"} for number in range(9)])
        (tmp_path / "envs").mkdir()
        (tmp_path / "envs/mine.yaml").write_text(f"data: {data}\nreward: threaded_rewards:score")
        monkeypatch.chdir(tmp_path)
        collector = build_collector(spec_for(text_model, "mine", env_threads=4), ModelSource(text_model))
        return [episode.score for episode in collector.play(evaluation_tasks("train", 4, seed=0))]

    return play


def test_async_rewards_overlap_on_one_event_loop(rewards):
    everyone = asyncio.Barrier(4)  # bound to the first loop that uses it

    async def score(solution_str):
        return await asyncio.wait_for(everyone.wait(), PATIENCE)

    assert sorted(rewards(score)) == [0, 1, 2, 3]


def test_a_reward_function_that_takes_lists_still_sees_the_whole_batch(rewards):
    assert rewards(lambda completions: list(range(len(completions)))) == [0, 1, 2, 3]


def test_a_reward_function_that_needs_the_main_thread_is_told_the_cure(rewards):
    with pytest.raises(UserError, match=r"signal only works in main thread.*set env_threads=1"):
        rewards(lambda solution_str: signal.signal(signal.SIGALRM, signal.SIG_DFL))
