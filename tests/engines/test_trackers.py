import pytest
from support import metrics, spec_for, train

pytestmark = pytest.mark.engines  # CI has the optional extras in the engines' environment


def test_tensorboard_gets_every_row(text_model, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    train(tmp_path, spec_for(text_model, trackers="tensorboard"))
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("eval_success")
    expected = [(row["iteration"], row["eval_success"]) for row in metrics(tmp_path) if "eval_success" in row]
    assert [(event.step, event.value) for event in events] == expected


def test_weights_and_biases_gets_the_rows(text_model, tmp_path, monkeypatch):
    for name, value in {
        "MODE": "offline",
        "ERROR_REPORTING": "false",
        "CACHE_DIR": tmp_path / "cache",
    }.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    import wandb

    log_row, sent = wandb.Run.log, []

    def noting(run, row, **options):
        log_row(run, row, **options)
        sent.append(run.step > row["iteration"])  # a row is sent once the run's step has passed it

    monkeypatch.setattr(wandb.Run, "log", noting)
    train(tmp_path, spec_for(text_model, trackers="wandb"))
    assert sent and all(sent)
    [log] = tmp_path.glob("wandb/offline-run-*/*.wandb")
    assert repr(metrics(tmp_path)[-1]["surprisal"]).encode() in log.read_bytes()
