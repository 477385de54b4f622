import os
from pathlib import Path

import pytest

os.environ["OMP_NUM_THREADS"] = "1"
os.environ["TOKENIZERS_PARALLELISM"] = "false"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # or TRL would report each trainer that a test builds


def pytest_configure(config):
    """Only `pytest -m gpu` sees a GPU. All other tests expect a CPU's exact and repeatable numbers."""
    if not _wants_a_gpu(config):
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        import torch

        if not _wants_a_gpu(item.config):
            pytest.skip("run it with `pytest -m gpu`")
        assert torch.cuda.is_available(), "`pytest -m gpu` needs a GPU that torch can use"


def _wants_a_gpu(config):
    return config.option.markexpr.split()[:1] == ["gpu"]


@pytest.fixture(scope="session")
def shared_folder(tmp_path_factory):
    """One folder for all of pytest-xdist's workers."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session", autouse=True)
def _private_caches(shared_folder):
    os.environ["FRESHPER_SETUPS"] = str(shared_folder / "setups")
    os.environ["FRESHPER_CACHE"] = str(shared_folder / "cache")


def _start_weights(env, **keys):
    from freshper.config.resolve import resolve
    from freshper.training.warm_start import start_weights

    return start_weights(resolve(env, overrides=keys), {})


@pytest.fixture(scope="session")
def text_model():
    """FrozenLake's real warm start."""
    return _start_weights("frozenlake")


@pytest.fixture(scope="session")
def vision_model():
    """A Qwen2.5-VL that has learnt little more than the form of a move."""
    keys = {"until": "valid", "reaches": 0.7, "check_episodes": 16, "batch_size": 8, "learning_rate": 3e-3}
    return _start_weights("frozenlake_vlm", warm_start=keys)


@pytest.fixture
def importable_helpers(monkeypatch):
    """Lets other processes import this folder's modules."""
    for folder in (Path(__file__).parent, Path(__file__).parent.parent):  # the second has the examples
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
