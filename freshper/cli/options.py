"""What several commands share: arguments, and the spec of a model that is played but not trained."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from freshper.config.project import settings
from freshper.config.resolve import parse_assignments, resolve, revise
from freshper.config.spec import RunSpec
from freshper.errors import UserError, choose
from freshper.runs.folder import RunFolder
from freshper.runs.migrations import read_spec

SettingName = Annotated[str, Option("--env", help="A setting: the name of a file in envs/.")]
ScaleName = Annotated[str | None, Option(help="Default: that of the run which made the model, or mini.")]
Assignments = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Values that replace defaults.")
]
SpecFile = Annotated[Path, Argument(metavar="SPEC.yaml")]


def spec_for_playing(env: str, scale: str | None, seed: int, model: str | None, words: list[str]) -> RunSpec:
    """Return the spec of the model's own run or, if another setting or a scale is named, a new one."""
    keys = {"device": "auto"} | parse_assignments(words)
    if "eval_episodes" in keys:
        keys.setdefault("final_eval", "sample")
    keys.update(learner="torch", cpu_offload=False)  # Nothing is trained.
    model = model or keys.get("model")
    if model:
        keys |= {"model": str(model), "warm_start": None}
    if model and scale is None:
        folder = Path(keys["model"])
        spec_file = RunFolder(folder.parent).spec_file
        if folder.is_dir() and spec_file.exists():
            run = read_spec(spec_file)
            if run.env == choose("setting", env, [*settings(), run.env]):
                return revise(run.model_copy(update={"seed": seed}), keys)
            scale = run.scale
        elif not _is_miniature(folder):
            raise UserError(
                f"{model} is not in a run's folder, so its scale is unknown. Add --scale small or --scale "
                "paper for real data, or --scale mini for generated problems and replies of a few tokens."
            )
    return resolve(env, scale=scale or "mini", seed=seed, overrides=keys)


def _is_miniature(folder: Path) -> bool:
    from freshper.mini.model import CHAT_TEMPLATE

    template = folder / "chat_template.jinja"
    return template.exists() and template.read_bytes() == CHAT_TEMPLATE.encode()
