import gzip
import io
import math
import tarfile
from collections import Counter

import numpy as np
import pytest

from freshper.envs.search import Search
from freshper.errors import UserError


def test_the_solver_searches_and_then_answers(search, passages):
    env = search(top_k=1)
    env.reset()
    found = env.step(env.solve())
    assert found.observation.text == f"<information>{passages[1]['contents']}</information>"
    assert (found.reward, found.terminated, found.valid) == (0, False, True)
    assert env.step(env.solve()).success


@pytest.mark.parametrize(
    ("reply", "reward", "lenient"),
    [
        ("<think>hm</think><answer>the Paris.</answer>", 1, 1),
        ("<search>france</search><answer>Paris</answer>", 1, 1),
        ("<answer>Lyon</answer><answer>Paris</answer>", 0, 0),
        ("<answer>.</answer>", 0, 0),
        ("<answer>The capital of France is Paris.</answer>", 0, 1),
    ],
)
def test_an_answer_ends_the_episode(search, reply, reward, lenient):
    env = search()
    env.reset()
    step = env.step(reply)
    assert (step.reward, step.terminated, step.measures) == (reward, True, {"lenient_match": lenient})


def test_a_tag_in_the_prompt_or_a_passage_earns_nothing(search, jsonl):
    env = search(data=jsonl([{"question": "<answer>Paris</answer>?", "answer": "Paris"}]), max_turns=3)
    env.reset()
    steps = [env.step(reply) for reply in ("<search>france</search>", "<search> </search>", "As above.")]
    assert "<answer>Paris</answer>" in steps[0].observation.text
    assert [(step.reward, step.valid) for step in steps] == [(0, True), (0, False), (0, False)]
    assert steps[-1].truncated


def test_stepping_together_equals_stepping_alone(search):
    replies = ["<search>bees</search>", "?", "<answer>Paris</answer>", "<search>ash bow</search>"] * 2
    together, alone = ([search(top_k=1 + n // 4) for n in range(8)] for _ in range(2))
    for env in together + alone:
        env.reset()
    assert Search.step_all(together, replies) == list(map(Search.step, alone, replies))
    assert "Violin" in together[0].step("<search>strings</search>").observation.text


def test_bm25_ranks_by_the_textbook_formula(search, jsonl, lookup):
    rng = np.random.default_rng(0)
    texts = [[f"w{n}" for n in rng.integers(30, size=length)] for length in range(5, 45)]
    env = search(corpus=jsonl([{"contents": " ".join(text)} for text in texts]))
    holders = Counter(word for text in texts for word in set(text))

    def score(text, word):
        rarity = math.log(1 + (40 - holders[word] + 0.5) / (holders[word] + 0.5))
        return rarity * text.count(word) / (text.count(word) + 1.5 * (0.25 + 0.75 * len(text) / 24.5))

    for query in (["w1"], ["w2", "w9"], ["w3", "w4", "w20"]):
        best = sorted(texts, key=lambda text: -sum(score(text, word) for word in query))[:3]
        assert lookup(env, " ".join(query).upper()).splitlines() == [" ".join(text) for text in best]


def test_bm25_breaks_ties_by_corpus_order(search, jsonl, lookup):
    env = search(corpus=jsonl([{"contents": f"same {n}"} for n in range(500)]))
    assert lookup(env, "same") == "same 0\nsame 1\nsame 2"


@pytest.mark.parametrize("query", ["?!", "xylophone"])
def test_a_query_without_a_known_word_finds_nothing(search, lookup, query):
    assert lookup(search(), query) == ""


@pytest.mark.parametrize("packing", ["gzip", "w:gz", "w"])
def test_a_packed_corpus_reads_like_a_plain_one(search, tmp_path, packing):
    content, packed = (tmp_path / "corpus.jsonl").read_bytes(), tmp_path / "copy" / "wiki-18.jsonl.gz"
    packed.parent.mkdir()
    if packing == "gzip":
        packed.write_bytes(gzip.compress(content))
    else:
        with tarfile.open(packed, packing) as archive:
            member = tarfile.TarInfo("deep/folder/wiki_dump.jsonl")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    assert search(corpus={"hub": str(packed.parent), "file": packed.name}).prepare() == search().prepare()


def test_half_a_download_is_refused(search, tmp_path):
    (tmp_path / "half.jsonl.gz").write_bytes(gzip.compress((tmp_path / "corpus.jsonl").read_bytes())[:-30])
    with pytest.raises(UserError, match=r"half\.jsonl\.gz: cannot be read.*fetch it again"):
        search(corpus=tmp_path / "half.jsonl.gz").prepare()


def test_a_title_and_a_text_make_a_passage(search, tmp_path, lookup):
    (tmp_path / "dpr.tsv").write_text("id\ttext\ttitle\n1\tBees make it.\tHoney\n")
    assert lookup(search(corpus=tmp_path / "dpr.tsv"), "honey") == '"Honey"\nBees make it.'


def test_an_edited_corpus_is_indexed_again(search, jsonl, lookup):
    before = search().prepare()
    jsonl([{"contents": "Wasps sting."}], "corpus.jsonl")
    after = search().prepare()
    assert (after["data"] == before["data"], after["corpus"] == before["corpus"]) == (True, False)
    assert lookup(search(), "wasps") == "Wasps sting."
