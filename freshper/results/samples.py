"""The few episodes that a study keeps to show. How many, and their size, is bounded for each setting."""

import base64
import io
import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from PIL import Image

from freshper.errors import UserError, check_format
from freshper.io import json_rows, write_text
from freshper.report.arm import tau_distance
from freshper.report.methods import BASELINE, method_order
from freshper.results.csv_files import REBUILD
from freshper.results.records import FORMAT, Run, Sample, parse
from freshper.swept import splits_a_setting

METHODS_SHOWN, EPISODES, TURNS, LETTERS, PIXELS = 2, 2, 12, 1000, 160


def exhibited(runs: Iterable[Run]) -> list[Run]:
    """In each setting, the plainest run of two methods. Blind to results, so nothing is cherry-picked."""

    def plainness(run: Run) -> tuple[object, ...]:
        distance = tau_distance(run.tau, run.default_tau)
        preference = run.method not in (BASELINE, "freshper"), method_order(run.method)
        return preference, len(run.swept), distance, run.seed, run.run_name

    by_setting: dict[object, dict[str, Run]] = defaultdict(dict)
    for run in sorted((run for run in runs if run.is_complete), key=plainness):
        setting = run.env, *(item for item in run.swept.items() if splits_a_setting(item[0]))
        by_setting[setting].setdefault(run.method, run)
    return [run for by_method in by_setting.values() for run in list(by_method.values())[:METHODS_SHOWN]]


def abridged(sample: Sample, folder: Path, cure: str) -> Sample:
    """Its first turns, with the pictures that it names in `folder` taken in."""
    turns = [turn.model_copy(update={"text": _without_middle(turn.text)}) for turn in sample.turns[:TURNS]]
    images = [_thumbnail(folder / Path(name).name, cure) for name in sample.images[: TURNS // 2]]
    is_cut = turns != sample.turns or len(images) < len(sample.images)
    return sample.model_copy(update={"turns": turns, "images": images, "is_cut": is_cut})


def write_samples(path: Path, samples: Sequence[Sample]) -> None:
    if samples:
        write_text(path, "".join(json.dumps(sample.model_dump()) + "\n" for sample in samples))
    else:
        path.unlink(missing_ok=True)


def read_samples(path: Path) -> list[Sample]:
    samples = []
    for place, values in json_rows(path.read_bytes().splitlines() if path.exists() else [], path, REBUILD):
        check_format(place, values.get("format"), FORMAT, REBUILD)
        samples.append(parse(Sample, values, place, REBUILD, keys={}))
    return samples


def _without_middle(text: str) -> str:
    """A prompt ends with its question, and a reply with its answer."""
    return text if len(text) <= LETTERS else f"{text[: LETTERS // 2]} […] {text[-LETTERS // 2 :]}"


def _thumbnail(path: Path, cure: str) -> str:
    try:
        with Image.open(path) as stored:
            picture = stored.convert("RGB")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error}. {cure}") from None
    picture.thumbnail((PIXELS, PIXELS))
    png = io.BytesIO()
    picture.quantize(64).save(png, "PNG", optimize=True)
    return base64.b64encode(png.getvalue()).decode()
