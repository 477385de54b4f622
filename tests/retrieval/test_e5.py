import sys
from pathlib import Path

import numpy as np
import pytest

from freshper.errors import UserError

pytestmark = pytest.mark.download

MODEL = "intfloat/e5-small-v2"
E5 = {"kind": "e5", "model": MODEL}
# No query shares a telling word with its passage.
QUERIES = {"sweet insect food": "Honey", "eruption in Italy": "Vesuvius", "musical instrument": "Violin"}


@pytest.fixture(autouse=True)
def private_cache(tmp_path_factory, monkeypatch):
    """One for the module, so that the encoder is copied once."""
    monkeypatch.setenv("FRESHPER_CACHE", str(tmp_path_factory.getbasetemp() / "e5"))


def index_bytes(vectors):
    import faiss

    index = faiss.IndexFlatIP(vectors.shape[1])
    index.add(vectors)
    return faiss.serialize_index(index).tobytes()


def test_a_built_index_finds_passages_by_meaning(search, lookup):
    env = search(retriever=E5, top_k=9)
    assert set(env.prepare()) == {"data", "corpus", "encoder", "index"}
    for query, title in QUERIES.items():
        found = lookup(env, query)
        assert (found.split('"')[1], len(found.splitlines())) == (title, 8)


def test_batched_embeddings_equal_the_mean_of_each_text_alone():
    from transformers import AutoModel, AutoTokenizer

    from freshper.retrieval.e5 import Encoder

    texts = ["a rather longer text, which pads the next", "short"]
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)
    for text, vector in zip(texts, Encoder(MODEL, "cpu").encode("query", texts), strict=True):
        mean = model(**tokenizer(f"query: {text}", return_tensors="pt"))[0][0].mean(0).detach().numpy()
        np.testing.assert_allclose(vector, mean / np.linalg.norm(mean), atol=1e-5)


def test_an_index_in_parts_is_joined_and_mapped(search, lookup, passages, tmp_path):
    from freshper.retrieval.e5 import Encoder

    whole = index_bytes(Encoder(MODEL, "cpu").encode("passage", [p["contents"] for p in passages]))
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy" / "part_aa").write_bytes(whole[:1000])
    (tmp_path / "copy" / "part_ab").write_bytes(whole[1000:])
    index = {"hub": str(tmp_path / "copy"), "parts": ["part_aa", "part_ab"]}
    env = search(retriever=E5 | {"index": index}, top_k=1)
    assert lookup(env, "sweet insect food") == passages[0]["contents"]
    if sys.platform == "linux":
        assert "index.faiss" in Path("/proc/self/maps").read_text()
    with pytest.raises(UserError, match="list all of its parts"):
        search(retriever=E5 | {"index": index | {"parts": "part_aa"}}).prepare()


def test_an_index_of_the_right_size_with_other_vectors_is_refused(search, passages, tmp_path):
    from freshper.retrieval.e5 import Encoder

    vectors = Encoder(MODEL, "cpu").encode("passage", [p["contents"] for p in passages[::-1]])
    (tmp_path / "reversed.faiss").write_bytes(index_bytes(vectors))
    with pytest.raises(UserError, match="not those that this model gives these passages"):
        search(retriever=E5 | {"index": tmp_path / "reversed.faiss"}).prepare()


@pytest.mark.parametrize(
    ("shape", "message"), [((5, 384), "5 vectors for 4 passages"), ((4, 768), "width 768")]
)
def test_an_index_of_another_corpus_or_model_is_refused(search, tmp_path, shape, message):
    (tmp_path / "other.faiss").write_bytes(index_bytes(np.ones(shape, np.float32)))
    with pytest.raises(UserError, match=message):
        search(retriever=E5 | {"index": tmp_path / "other.faiss"}).prepare()
