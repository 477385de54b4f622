import json
import shutil

import numpy as np
import oracle
import peft
import pytest
import torch
from adapters import LORA, assert_trains_as_peft_does, logprobs, peft_model, shaken
from architectures import branching, with_noise
from safetensors.torch import load_file
from support import clipped_ratio, command, first_tasks, metrics, spec_for, stop_during, train

from freshper.config.study import Study
from freshper.engines.build import build_engines, build_learner
from freshper.errors import UserError
from freshper.learner.learner import Objective
from freshper.learner.storage import save_model
from freshper.objectives import Reinforce
from freshper.policy.lora import Lora
from freshper.policy.source import ModelSource
from freshper.ranks import Ranks
from freshper.runs.identity import scope_of_arms, spec_conflicts
from freshper.runs.provenance import current_identity
from freshper.runs.start_weights import setup_folder
from freshper.training.standalone import score
from freshper.training.warm_start import start_weights

EVERYTHING = LORA | {"backbone": "ppo", "loss": "decoupled", "kl_loss": 0.05, "lag": 1, "learning_rate": 3e-3}


def learner_for(model, **keys):
    return build_learner(spec_for(model, **keys), ModelSource(model), Ranks())


def scored(learner):
    return np.concatenate([output.logprobs for output in learner.score(branching()[:1])])


def scored_by_peft(adapter):
    return logprobs(peft.AutoPeftModelForCausalLM.from_pretrained(adapter), branching()[:1]).detach().numpy()


@pytest.fixture(scope="module")
def run(text_model, tmp_path_factory):
    return train(tmp_path_factory.mktemp("lora"), spec_for(text_model, **EVERYTHING))


@pytest.mark.parametrize(("kind", "env"), [("text", "frozenlake"), ("vision", "frozenlake_vlm")])
def test_updates_and_the_reference_and_proximal_policies_match_peft(request, kind, env):
    source = ModelSource(request.getfixturevalue(f"{kind}_model"))
    keys = {"micro_batch_tokens": 200, "max_grad_norm": 0.1, "gradient_checkpointing": True, "kl_loss": 0.1}
    spec = spec_for(source.folder, env, batch_size=2, **LORA | keys)
    collector, learner = build_engines(spec, source, Ranks())
    assert_trains_as_peft_does(source, learner, with_noise(collector.play(first_tasks(spec))))
    assert learner.reference is None and learner._proximal is None


def test_the_base_is_held_once_in_the_runs_dtype_and_only_what_trains_is_float32(text_model):
    spec = spec_for(text_model, dtype="bfloat16", backbone="ppo", lora_rank=2, lora_modules="q_proj,v_proj")
    collector, learner = build_engines(spec, ModelSource(text_model), Ranks())
    learner.step(branching()[:1], clipped_ratio(0.2), 1e-3)
    assert collector.sampler.policy is learner.engine.policy
    for name, parameter in learner.engine.policy.named_parameters():
        trains = any(part in name for part in ("q_proj.lora_", "v_proj.lora_", "value_head"))
        assert parameter.dtype == (torch.float32 if trains else torch.bfloat16)
        assert parameter.requires_grad == (parameter in learner.engine.optimizer.state) == trains


def test_the_seed_alone_decides_how_an_adapter_starts(text_model):
    starts = []
    for global_seed, seed in [(0, 1), (5, 1), (0, 2)]:
        torch.manual_seed(global_seed)
        starts.append(next(learner_for(text_model, seed=seed, **LORA).weights())[1])
    assert starts[0].equal(starts[1]) and not starts[0].equal(starts[2])


def test_a_checkpoint_holds_only_what_trains_and_resumes_exactly(run, text_model, tmp_path):
    spec = spec_for(text_model, **EVERYTHING)
    stop_during(2, tmp_path, spec)
    for kind in ("learner", "in-flight"):
        names = load_file(next(tmp_path.glob(f"checkpoints/*/{kind}-*")))
        assert names and all("lora_" in name or "value_head" in name for name in names)
    with pytest.raises(UserError, match="lora_rank: 4 -> None"):
        train(tmp_path, spec_for(text_model, **EVERYTHING | {"lora_rank": None, "lora_alpha": None}))
    assert metrics(train(tmp_path, spec)) == metrics(run)
    ours, theirs = (load_file(folder / "policy/adapter_model.safetensors") for folder in (tmp_path, run))
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


def test_a_lagged_batch_is_played_and_scored_by_the_earlier_adapter(run, text_model, tmp_path):
    prompt = metrics(train(tmp_path, spec_for(text_model, **EVERYTHING | {"lag": 0, "iterations": 2})))
    lagged = metrics(run)
    assert prompt[1]["loss"] == pytest.approx(lagged[1]["loss"], abs=1e-5)
    assert prompt[2]["loss"] != pytest.approx(lagged[2]["loss"], abs=1e-4)
    assert max(row["logprob_gap"] for row in lagged) < 1e-5


@pytest.mark.slow
def test_a_sampler_process_plays_the_same_run(run, text_model, tmp_path):
    rows = metrics(train(tmp_path, spec_for(text_model, samplers=1, **EVERYTHING)))
    assert [row["loss"] for row in rows[1:]] == pytest.approx([row["loss"] for row in metrics(run)[1:]])


def test_peft_loads_the_policy_and_model_may_name_it(run, text_model):
    policy, last = run / "policy", metrics(run)[-1]
    expected = scored_by_peft(policy)
    assert np.abs(expected - scored(learner_for(text_model))).max() > 0.1
    learner = learner_for(policy, kl_loss=0.1)
    np.testing.assert_allclose(scored(learner), expected, atol=1e-4)
    np.testing.assert_allclose(learner.score_reference(branching()[:1])[0], expected, atol=1e-4)
    figures = score(spec_for(policy, **LORA))
    assert (figures["success"], figures["valid"]) == (last["eval_success"], last["eval_valid"])


def test_in_bfloat16_full_training_starts_from_the_same_merge_as_its_reference(run):
    learner = learner_for(run / "policy", dtype="bfloat16", kl_loss=0.1)
    for name, weight in learner.weights():
        assert weight.dtype == torch.float32 and weight.equal(learner.reference.network.get_parameter(name))


def test_an_adapter_of_a_vision_model_keeps_its_processor_and_template(vision_model, tmp_path):
    template = "{# edited #}" + ModelSource(vision_model).chat_template
    learner = learner_for(vision_model, chat_template=template, **LORA)
    learner.step(branching()[:1], Objective(Reinforce()), 1e-2)
    save_model(learner, vision_model, tmp_path / "policy")
    source = ModelSource(tmp_path / "policy")
    assert source.chat_template == template and source.vision
    by_peft = logprobs(
        peft.PeftModel.from_pretrained(oracle.load(vision_model), source.folder), branching()[:1]
    )
    for ours in (learner, learner_for(source.folder)):
        np.testing.assert_allclose(scored(ours), by_peft.detach(), atol=1e-4)


@pytest.mark.parametrize("keys", [{}, LORA])
def test_training_goes_on_from_an_adapter(run, tmp_path, keys):
    train(tmp_path, spec_for(run / "policy", iterations=1, learning_rate=1e-12, **keys))
    policy = tmp_path / "policy"
    assert (policy / "adapter_config.json").exists() == bool(keys) != (policy / "config.json").exists()
    ours = scored_by_peft(policy) if keys else logprobs(oracle.load(policy), branching()[:1]).detach()
    np.testing.assert_allclose(ours, scored_by_peft(run / "policy"), atol=1e-4)


def test_an_identity_covers_an_adapter_and_its_base(text_model, tmp_path):
    base, adapter = shutil.copytree(text_model, tmp_path / "base"), tmp_path / "adapter"

    def save_adapter():  # as PEFT does, without a tokenizer
        config = peft.LoraConfig(target_modules=["up_proj"], init_lora_weights=False, use_rslora=True)
        peft.get_peft_model(oracle.load(base), config).save_pretrained(adapter)

    def fingerprints():
        return current_identity(spec_for(adapter), {}).fingerprints

    save_adapter()
    by_peft = logprobs(peft.PeftModel.from_pretrained(oracle.load(base), adapter), branching()[:1])
    np.testing.assert_allclose(scored(learner_for(adapter)), by_peft.detach(), atol=1e-4)
    seen = [fingerprints()]
    for change in (save_adapter, lambda: append_space(base / "tokenizer.json")):
        change()
        seen.append(fingerprints())
    assert len({one["model"] for one in seen}) == 3
    for file in (adapter / "adapter_config.json", base / "config.json"):
        append_space(file)
        seen.append(fingerprints())
    assert len({one["model files"] for one in seen}) == 5


def test_an_adapter_keeps_the_whole_modules_that_it_trained(text_model, tmp_path):
    config = peft.LoraConfig(target_modules=["q_proj"], modules_to_save=["norm"], task_type="CAUSAL_LM")
    model = peft.get_peft_model(oracle.load(text_model), config)
    model.base_model.model.model.norm.modules_to_save["default"].weight.data *= 2
    model.save_pretrained(tmp_path)
    np.testing.assert_allclose(scored(learner_for(tmp_path)), scored_by_peft(tmp_path), atol=1e-4)


def append_space(file):
    file.write_text(file.read_text() + " ")


@pytest.mark.parametrize("change", [{"r": 2}, {"target_modules": ["k_proj"]}, {"target_modules": ["other"]}])
def test_an_adapter_that_does_not_fit_its_base_is_refused(text_model, tmp_path, change):
    config = peft.LoraConfig(target_modules=["q_proj"])
    peft.get_peft_model(oracle.load(text_model), config).save_pretrained(tmp_path)
    file = tmp_path / "adapter_config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    with pytest.raises(UserError, match="does not fit its base"):
        learner_for(tmp_path)


def test_an_adapter_whose_base_has_changed_or_is_gone_is_refused(run, text_model, tmp_path):
    base, adapter = (
        shutil.copytree(text_model, tmp_path / "base"),
        shutil.copytree(run / "policy", tmp_path / "a"),
    )
    config = json.loads((adapter / "adapter_config.json").read_text())
    (adapter / "adapter_config.json").write_text(json.dumps(config | {"base_model_name_or_path": str(base)}))
    assert ModelSource(adapter).base == base
    append_space(base / "tokenizer.json")
    with pytest.raises(UserError, match="has changed since it was trained"):
        ModelSource(adapter)
    shutil.rmtree(base)
    with pytest.raises(UserError, match=r"is missing.*base_model_name_or_path"):
        ModelSource(adapter)


@pytest.mark.slow
def test_all_lora_runs_share_a_warm_start_that_trained_an_adapter(text_model, tmp_path):
    untrained = shutil.copytree(text_model, tmp_path / "model")
    model = oracle.load(untrained)
    model.get_decoder().layers[0].mlp.down_proj.weight.data *= -1
    model.save_pretrained(untrained)
    plan = {"until": "valid", "reaches": 0.8, "learning_rate": 3e-3, "batch_size": 4, "check_every": 10}
    keys = {"warm_start": plan | {"check_episodes": 8, "max_steps": 60}, "iterations": 1, "dtype": "bfloat16"}
    spec = spec_for(untrained, **LORA | keys)
    assert setup_folder(spec) == setup_folder(spec_for(untrained, lora_rank=8, seed=3, **keys))
    assert setup_folder(spec) != setup_folder(spec_for(untrained, **keys))

    start = start_weights(spec, {})
    before, after = (load_file(folder / "model.safetensors") for folder in (untrained, start))
    assert before.keys() == after.keys()
    assert all(before[name].bfloat16().equal(after[name]) != name.endswith("_proj.weight") for name in before)
    adapter = train(tmp_path / "run", spec) / "policy"
    assert peft.AutoPeftModelForCausalLM.from_pretrained(adapter).name_or_path == str(start)


def test_a_study_of_lora_against_full_training_has_one_warm_start(tmp_path):
    file = tmp_path / "both.yaml"
    file.write_text("{scale: small, envs: gsm8k, methods: per, seeds: 1, sweep: {lora_rank: [null, 8]}}")
    with pytest.raises(UserError, match=r"Set warm_start\.lora"):
        Study.load(file).runs()
    full, lora = Study.load(file, {"warm_start.lora": False}).runs().values()
    assert (full.lora_rank, lora.lora_rank) == (None, 8) and setup_folder(full) == setup_folder(lora)


def test_a_small_update_survives_merging_in_bfloat16(text_model):
    weights = shaken(learner_for(text_model, **LORA).weights(), size=2e-5)
    model, _ = peft_model(text_model, weights)
    name = "model.layers.0.mlp.up_proj"
    change = model.get_submodule(name).get_delta_weight("default")
    base = torch.full_like(change, 0.05, dtype=torch.bfloat16)
    assert (base + change).bfloat16().equal(base)
    [(_, merged)] = Lora(4, 12, (), 0).merged_weights([(f"{name}.weight", base)], weights)
    kept = ((merged.float() - base) * change).sum() / change.square().sum()
    assert kept.item() == pytest.approx(1, abs=0.1)


def test_arms_that_differ_in_lora_are_told_apart(text_model):
    full, lora = spec_for(text_model), spec_for(text_model, method="per", lora_rank=4)
    assert [one.name for one in spec_conflicts(full, lora, scope_of_arms(full, lora))] == ["lora_rank"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"lora_alpha": 8}, "lora_alpha needs lora_rank"),
        ({"lora_modules": "q_proj"}, "lora_modules needs lora_rank"),
        ({"lora_rank": 4, "lora_modules": "q_proj,v_prj"}, "unknown module 'v_prj'. Did you mean 'v_proj'"),
    ],
)
def test_wrong_keys_are_explained(text_model, keys, message):
    with pytest.raises(UserError, match=message):
        learner_for(text_model, **keys)


@pytest.mark.slow
def test_a_run_without_an_adapter_does_not_import_peft(text_model, tmp_path):
    words = "train", "--env", "frozenlake", "--out", tmp_path, f"model={text_model}", "iterations=1"
    imported = command("python", "-X", "importtime", "-m", "freshper", *words)
    assert " freshper.policy.lora\n" in imported and " peft\n" not in imported
