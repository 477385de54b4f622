import pytest
import torch

from freshper.preflight import doctor

GPU_STUDY = {"envs": "frozenlake", "methods": "per", "device": "cuda", "gpus": 1, "sampler": "vllm"}


@pytest.fixture
def findings(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("PATH", "/usr/bin:/bin")
    monkeypatch.setattr(doctor, "_check_slurm", lambda *_: "tests/cluster has a real one")

    def examine(slurm, words=(), **keys):
        monkeypatch.setattr(doctor, "_has_slurm", lambda: slurm)
        doctor.examine(GPU_STUDY | keys, words)
        return capsys.readouterr().out

    return examine


def test_a_gpu_that_torch_cannot_use_and_a_missing_compiler_are_named(findings, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    found = findings(slurm=False)
    assert "FAIL  GPUs: device: torch cannot use a GPU here" in found
    assert "FAIL  compilers" in found and "no-such-cc was not found" in found


def test_a_login_node_checks_the_build_and_says_how_to_check_a_gpu_node(findings, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    assert "FAIL  GPUs: this torch is a CPU build" in findings(slurm=True)
    monkeypatch.setattr(torch.version, "cuda", "13.2")
    found = findings(slurm=True, words=["account=012"], account=12)
    assert "a driver for CUDA 13" in found and "`srun --account=012 " in found and "check-node`" in found
