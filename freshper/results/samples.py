"""The few episodes that a study keeps to show, and how they are shortened."""

import base64
import io
from collections import defaultdict
from pathlib import Path

from PIL import Image

from freshper.errors import UserError
from freshper.io import RETRAIN
from freshper.results.looks import ON_POLICY, method_order, tau_distance
from freshper.results.rows import Row, run_name, setting_values, swept_values

METHODS_SHOWN, EPISODES, TURNS, LETTERS, PIXELS = 2, 2, 12, 1000, 160


def runs_to_show(runs: list[Row]) -> set[str]:
    """Return the names of one run of each of two methods in each setting, chosen blind to their results."""

    def preference(run: Row) -> tuple[object, ...]:
        method = run["method"] not in (ON_POLICY, "freshper"), method_order(run["method"])
        distance = tau_distance(run["tau"], run["default_tau"])
        return method, len(swept_values(run)), distance, run["seed"], run_name(run)

    by_setting: dict[object, dict[str, str]] = defaultdict(dict)
    for run in sorted(runs, key=preference):
        by_method = by_setting[run["env"], *setting_values(run).items()]
        if run["state"] == "complete" and len(by_method) < METHODS_SHOWN:
            by_method.setdefault(run["method"], run_name(run))
    return {name for by_method in by_setting.values() for name in by_method.values()}


def shortened(sample: Row, folder: Path) -> Row:
    """Return an episode's first turns, with small copies of the pictures that it names in `folder`."""
    turns = [turn | {"text": _without_middle(turn["text"])} for turn in sample["turns"][:TURNS]]
    images = [_thumbnail(folder / Path(name).name) for name in sample["images"][: TURNS // 2]]
    is_cut = turns != sample["turns"] or len(images) < len(sample["images"])
    return sample | {"turns": turns, "images": images, "is_cut": is_cut}


def _without_middle(text: str) -> str:
    # A prompt ends with its question, and a reply with its answer.
    return text if len(text) <= LETTERS else f"{text[: LETTERS // 2]} […] {text[-LETTERS // 2 :]}"


def _thumbnail(path: Path) -> str:
    try:
        with Image.open(path) as stored:
            picture = stored.convert("RGB")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error}. {RETRAIN}") from None
    picture.thumbnail((PIXELS, PIXELS))
    png = io.BytesIO()
    picture.quantize(64).save(png, "PNG", optimize=True)
    return base64.b64encode(png.getvalue()).decode()
