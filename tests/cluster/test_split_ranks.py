"""Samplers as the last ranks of torchrun, beside a learner of several ranks."""

import pytest
from support import command, metrics, spec_for, train, write_setting
from unsteady import SETTING, left_behind, mark_new_processes, set_trap

from freshper.runs.folder import RunFolder

pytestmark = pytest.mark.engines
MEETING = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


@pytest.mark.usefixtures("importable_helpers")
def test_zero_3_saves_when_a_sampler_freezes_and_goes_on_without_any(text_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    mark_new_processes(monkeypatch)
    write_setting(tmp_path, *SETTING)
    keys, run = (
        {"iterations": 6, "eval_every": 6, "lag": 1, "learning_rate": 2e-3},
        RunFolder(tmp_path / "run"),
    )
    run.freeze(spec_for(text_model, "unsteady", learner="deepspeed", zero_stage=3, **keys))

    def torchrun(ranks, *words, **options):
        place = [*MEETING, f"--nproc-per-node={ranks}"]
        return command("torchrun", *place, "-m", "freshper", "train", run.spec_file, *words, **options)

    set_trap("train", 3 * 8 + 1, "freeze")
    torchrun(3, "samplers=1", "sampler_timeout=10", ok=False)
    assert "saved after iteration 3" in run.last_error() and not left_behind(2)
    assert "Resuming after iteration 3" in torchrun(2, "samplers=0")
    alone = train(tmp_path / "alone", spec_for(text_model, "unsteady", **keys))
    for key, tolerance in {"tokens": 0, "replay_checksum": 0, "entropy": 1e-2, "replay_kl": 1e-2}.items():
        ours, theirs = ([row[key] for row in metrics(folder)[1:]] for folder in (run.path, alone))
        assert ours == pytest.approx(theirs, rel=tolerance), key
