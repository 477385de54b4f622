import json

import pytest

from freshper.errors import UserError


@pytest.mark.parametrize(
    "rules",
    [
        {"data": "missing.csv"},
        {"data": {"train": "a.csv", "test": "b.csv"}},
        {"data": {"hub": "a/b", "config": "c"}, "corpus": {"hub": "a/b", "file": "c"}},
        {"data": {"generator": "a:b"}, "corpus": {"generator": "a:c"}, "retriever": "BM25"},
        {"retriever": {"kind": "E5", "index": {"hub": "a/b", "parts": "only"}}},
        {"retriever": {"kind": "e5", "index": "~/index.faiss"}},
        {"retriever": {"kind": "server", "url": "http://127.0.0.1:8000"}, "corpus": None},
    ],
)
@pytest.mark.filterwarnings("error")
def test_rules_survive_json_without_touching_their_data(search, rules):
    first = search(**rules).rules
    assert search(**json.loads(json.dumps(first.model_dump(mode="json")))).rules == first


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"data": 3}, "data: should be a path or"),
        ({"data": {"train": "a.csv"}}, "data.test: this key is required"),
        ({"data": {"hub": "a/b", "train": "a.csv"}}, "data: should be a path or"),
        ({"data": {"generater": "a:b"}}, "Did you mean 'generator'"),
        ({"corpus": {"hub": "a/b"}}, "corpus.file: this key is required"),
        ({"corpus": None}, "the bm25 retriever needs one"),
        ({"held_out": 1}, "held_out: should be less than 1"),
        ({"retriever": "bm52"}, "Did you mean 'bm25'"),
        ({"retriever": {"url": "x"}}, "needs the key 'kind'"),
        ({"retriever": {"kind": "e5", "modle": "x"}}, "Did you mean 'model'"),
        ({"retriever": {"kind": "server", "url": "node:8000"}}, "retriever.url: should look like http"),
    ],
)
def test_one_mistake_gives_one_message(search, rules, message):
    with pytest.raises(UserError, match=message) as caught:
        search(**rules)
    assert "\n" not in str(caught.value)
