import pytest
from stalling import ADVICE_AS_KEPT
from support import command, write_setting

from freshper.cli.init import lay_out
from freshper.config import yaml_files

pytestmark = pytest.mark.slow


def test_a_quiet_snakemake_shows_each_warning_once_and_spares_the_users_figures(
    tmp_path, text_model, importable_helpers
):
    lay_out(tmp_path)
    write_setting(tmp_path, "flat", "stalling:Fetching", {"max_turns": 1})
    study = {"envs": "flat", "methods": "on_policy", "seeds": 2, "model": str(text_model)}
    study |= {"iterations": 10, "batch_size": 4, "eval_episodes": 4, "warmup_iterations": 1}
    (tmp_path / "mine.yaml").write_text(yaml_files.dump(study))
    own = [tmp_path / "paper_figures/mine" / name for name in ("chosen/ranks.pdf", "draft.svg")]
    own[0].parent.mkdir(parents=True)
    for path in own:
        path.write_text("mine")
    words = ["--cores", 1, "--quiet", "rules", "host", "reason", "--config", "study=mine.yaml"]
    output = command("snakemake", *words, cwd=tmp_path)
    live = [line for line in output.splitlines() if line.startswith("Warning: results/mine/")]
    status = command("freshper", "status", "mine", cwd=tmp_path)
    table = (tmp_path / "results/mine/tables/main.md").read_text()
    for warning in ("3 rows were skipped", ADVICE_AS_KEPT[-20:], "were equal"):
        assert sum(warning in line for line in live) == status.count(warning) == table.count(warning) == 1
    assert table.count("Warning from 2 runs") >= 3
    assert [path.read_text() for path in own] == ["mine", "mine"]
    assert "Warning" not in command("snakemake", *words, cwd=tmp_path)
