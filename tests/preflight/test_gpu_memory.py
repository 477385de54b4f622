"""The memory estimate against an H100's peaks and real tensors, and runs that are too large."""

import json
import os
import re
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
import transformers
from held_memory import estimate_over_real, write_wide_model
from peft import LoraConfig, get_peft_model
from PIL import Image
from support import BIN, spec_for, train
from typer.testing import CliRunner

from freshper.cli import build_app
from freshper.cli.init import lay_out
from freshper.config.resolve import parse_assignments, resolve, revise
from freshper.engines import fitting, memory
from freshper.engines.memory import GB, Gpus
from freshper.engines.shapes import COUNTABLE, MODELS, shape_of
from freshper.errors import UserError
from freshper.learner.learner import Learner
from freshper.policy.attention import PACKABLE
from freshper.policy.head import tokens_per_chunk
from freshper.policy.network import Policy
from freshper.policy.source import ModelSource
from freshper.policy.vision import to_png
from freshper.preflight import doctor
from freshper.preflight.gpu_memory import memory_table
from freshper.preflight.random_models import skeleton, write_model
from freshper.ranks import Ranks
from freshper.workflow.plan import Plan
from freshper.workflow.sizing import Site

SEVEN_LAYERS = replace(MODELS["7B"], text=MODELS["7B"].text | {"num_hidden_layers": 7})
H100 = Gpus(81_559 / 1024)


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    """Fail on any download, and work in an empty folder."""
    for download in ("snapshot_download", "hf_hub_download"):
        monkeypatch.setattr(huggingface_hub, download, lambda *_, **__: pytest.fail("it downloads"))
    monkeypatch.setattr(doctor, "_has_slurm", lambda: False)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("model", "keys", "tokens", "measured"),
    [
        (MODELS["0.5B"], {}, 8192, 20.9e9),
        (MODELS["0.5B"], {}, 32_768, 43.5e9),
        (SEVEN_LAYERS, {"zero_stage": 3, "gradient_checkpointing": True}, 8192, 53.8e9),
    ],
)
def test_the_estimate_is_within_15_percent_of_the_peaks_of_an_h100(model, keys, tokens, measured):
    spec = resolve("gsm8k", "on_policy", "paper", overrides=keys)
    phases = memory.estimate(spec, model.shape(), H100, tokens)
    del phases["sampling"]  # the peaks are those of a learner's tensors, with no sampler
    assert memory.peak(phases) - phases["backward pass"]["CUDA"] == pytest.approx(measured, rel=0.15)
    assert tokens_per_chunk("cuda", model.shape().vocabulary) == memory.HEAD_CHUNK_TOKENS


def test_it_predicts_what_ran_on_an_h100_and_what_ran_out_of_memory():
    def verdict(name, gpus):
        spec = resolve(MODELS[name].setting, "freshper", "paper", overrides={"micro_batch_tokens": 8192})
        return fitting.verdict(spec, MODELS[name].shape(), gpus)

    assert (verdict("0.5B", H100), verdict("VL-3B", H100)) == ("fits", "cannot fit")


@pytest.mark.parametrize("keys", [{}, {"dtype": "bfloat16"}, {"dtype": "bfloat16", "lora_rank": 8}])
def test_the_estimate_matches_the_tensors_of_the_torch_learner(tmp_path, keys):
    held, peak = estimate_over_real(write_wide_model(tmp_path), Ranks(), kl_loss=0.1, **keys)
    assert 0.98 < held < 1.02 and 0.95 < peak < 1.15


def test_the_estimate_covers_what_qwens_vision_tower_keeps(tmp_path):
    model = MODELS["VL-3B"].shrunk()
    model = replace(model, vision=model.vision | {"depth": 8, "intermediate_size": 342})  # as 3420 to 1280
    write_model(skeleton(model), tmp_path)
    policy, kept = Policy(ModelSource(tmp_path), torch.bfloat16), {}

    def note(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        features = policy.vision.embed(policy.network, [to_png(Image.new("RGB", (224, 224)))])
    for parameter in policy.parameters():
        kept.pop(parameter.untyped_storage().data_ptr(), None)
    per_token = memory.tower_bytes_per_token(spec_for(tmp_path, dtype="bfloat16"), model.shape())
    assert 1 < len(features) * per_token / sum(kept.values()) < 1.2


@pytest.mark.parametrize("model", MODELS.values(), ids=list(MODELS))
def test_the_papers_models_and_their_adapters_are_counted_offline(model):
    network, shape = skeleton(model), shape_of(model.hub_name)
    assert shape.parameters == pytest.approx(network.num_parameters(), rel=0.011)
    with torch.device("meta"):
        adapted = get_peft_model(network.get_decoder(), LoraConfig(r=8, target_modules=["k_proj", "up_proj"]))
    assert shape.adapter_parameters(8, ["k_proj", "up_proj"]) == adapted.get_nb_trainable_parameters()[0]


@pytest.mark.parametrize("kind", sorted(kind for kind in COUNTABLE if "_vl" not in kind))
def test_each_kind_of_decoder_is_counted_from_its_config_alone(tmp_path, kind):
    config = transformers.AutoConfig.for_model(kind)
    config.save_pretrained(tmp_path)
    with torch.device("meta"):
        count = transformers.AutoModelForCausalLM.from_config(config).num_parameters()
    assert shape_of(str(tmp_path)).parameters == pytest.approx(count, rel=0.001) and PACKABLE <= COUNTABLE


def test_an_adapter_has_the_shape_of_its_base(tmp_path):
    transformers.LlamaConfig(num_hidden_layers=3).save_pretrained(tmp_path / "base")
    (tmp_path / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": "base"}))
    assert shape_of(str(tmp_path)).layers == 3


@pytest.mark.parametrize(
    "text", ["", "[]", '{"model_type": "llama"}', transformers.MixtralConfig().to_json_string()]
)
def test_a_model_that_cannot_be_sized_is_not_refused(tmp_path, text):
    (tmp_path / "config.json").write_text(text)
    spec = resolve("gsm8k", "freshper", "paper", overrides={"model": str(tmp_path)})
    assert not fitting.refusal(spec, Gpus(1))


def test_a_run_that_only_long_episodes_would_overfill_is_not_refused():
    spec = resolve("gsm8k", "freshper", "paper", overrides={"context": 32_768, "kv_cache_gb": 2})
    assert fitting.verdict(spec, shape_of(spec.model), Gpus(24)) == "may not fit"


def doctors_words(*words):
    result = CliRunner().invoke(build_app(["doctor"]), ["doctor", "paper", "methods=per", "gpus=1", *words])
    assert result.exception is None or isinstance(result.exception, SystemExit), result.exception
    return result.exit_code, result.output


@pytest.mark.parametrize(("env", "gigabytes"), [("geoqa", "24"), ("nq_search", "48")])
def test_each_way_that_the_doctor_offers_passes_the_doctor_and_has_no_needless_key(env, gigabytes):
    asked = [f"envs={env}", "--gpu-memory", gigabytes]
    status, found = doctors_words(*asked)
    assert status == 1 and "cannot fit" in found and re.search(r"backward pass: .*optimizer \d+", found)
    assert "Results change with lora_rank." in found and "Results change only by rounding." in found
    for way in re.findall(r"It fits (?:on more cards, )?with (.*?)\.\s", found):
        status, found = doctors_words(*asked, *way.split())
        assert status == 0 and found.startswith("ok    memory")
        spec, keys = resolve(env, "per", "paper"), parse_assignments(way.split())
        gpus = Gpus(float(gigabytes), keys.pop("gpus", 1))
        for key in keys:
            fewer = revise(spec, {name: value for name, value in keys.items() if name != key})
            assert fitting.verdict(fewer, shape_of(spec.model), gpus) != "fits"


def test_the_whole_doctor_downloads_nothing_for_a_study_that_it_refuses():
    status, found = doctors_words("envs=aime", "gpu_memory_gb=12")
    assert status == 1 and "No keys are enough" in found and "GPU-hours" in found


def test_a_warm_start_counts_too():
    spec = resolve("gsm8k", "freshper", "small")
    large = spec.model_copy(update={"model": MODELS["7B"].hub_name})
    shape = shape_of(large.model)
    assert fitting.verdict(large, shape, Gpus(80, 8)) == "cannot fit"  # it trains on one card, in float32
    assert fitting.verdict(large.model_copy(update={"warm_start": None}), shape, Gpus(80, 8)) != "cannot fit"


def test_the_shipped_job_sizes_fit_cards_of_80_gb():
    config = {"study": "paper", "gpu_memory_gb": 80}
    kinds = Plan(config, Site(gpus=8)).kinds_of_run()
    assert kinds and {fitting.verdict(spec, shape_of(spec.model), gpus) for spec, gpus in kinds} == {"fits"}


def test_the_table_has_a_row_for_each_model_with_and_without_lora():
    rows = [line.strip("| ").split(" | ") for line in memory_table().splitlines()]
    assert [len(row) for row in rows] == [6] * 8 and rows[0][3:] == ["24 GB", "48 GB", "80 GB"]
    assert rows[-2][3] == "no" and "cpu_offload" in rows[-2][5] and rows[-1][5] == "fits"


@pytest.mark.slow
def test_snakemake_refuses_by_this_machines_card_without_torch_unless_overruled(tmp_path, monkeypatch):
    lay_out(tmp_path)
    tool = tmp_path / "bin/nvidia-smi"
    tool.parent.mkdir()
    tool.write_text('#!/bin/sh\ncase "$1" in *memory*) echo "GPU-0a, 24564";; *) echo "0, GPU-0a";; esac\n')
    tool.chmod(0o755)
    (tool.parent / "torch.py").write_text("raise SystemExit('torch was imported')")
    for variable in ("PATH", "PYTHONPATH"):
        monkeypatch.setenv(variable, str(tool.parent), prepend=os.pathsep)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    words = [BIN / "snakemake", "--cores", "1", "--config", "study=paper", "envs=aime", "methods=per"]

    refused = subprocess.run(words, capture_output=True, text=True)
    assert refused.returncode and "cannot fit on 1 × 24 GB" in refused.stderr
    assert "Traceback" not in refused.stderr and not list(tmp_path.rglob("spec.yaml"))
    monkeypatch.setenv(fitting.OVERRULE, "1")
    assert subprocess.run([*words, "-n"], capture_output=True).returncode == 0


def test_train_refuses_before_it_fetches_anything(tmp_path, monkeypatch):
    card = SimpleNamespace(total_memory=24 * GB)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: card)
    spec = resolve(
        "aime", "per", "paper", overrides={"device": "auto", "learner": "torch", "sampler": "transformers"}
    )
    with pytest.raises(UserError, match=f"(?s)cannot fit on 1 × 24 GB.*{fitting.OVERRULE}"):
        train(tmp_path / "run", spec)


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 13.99 GiB."),
        RuntimeError("CUDA Error: out of memory at cumem_allocator.cpp:139"),
        ValueError("Free memory on device cuda:0 (1.0/79.2 GiB) on startup is less than desired"),
    ],
)
def test_running_out_of_memory_ends_with_keys(text_model, tmp_path, monkeypatch, error):
    def step(*_):
        raise error

    monkeypatch.setattr(Learner, "step", step)
    with pytest.raises(UserError, match=r"(?s)ran out of memory.*gradient_checkpointing=true.*lora_rank"):
        train(tmp_path / "run", spec_for(text_model))
    assert "Traceback" not in (tmp_path / "run/error.txt").read_text()


def test_other_errors_keep_their_tracebacks():
    with pytest.raises(MemoryError), fitting.explaining_out_of_memory(resolve("gsm8k")):
        raise MemoryError("out of memory")
