"""The commands that the workflow's rules run."""

import json
import os
from pathlib import Path
from typing import Annotated

from typer import Option

from freshper.alarms import keeping_warnings
from freshper.cli.options import SpecFile
from freshper.config.spec import MINIATURE, RunSpec
from freshper.io import write_text
from freshper.process import die_with_parent
from freshper.runs.cures import JOINING
from freshper.runs.folder import RunFolder
from freshper.runs.start_weights import RECORD, setup_folder


def fetch(
    spec_file: SpecFile,
    data_only: Annotated[bool, Option("--data-only", help="Leave out the model.")] = False,
) -> None:
    """Download and check a run's model and data, so that it can train offline."""
    from freshper.runs import inputs
    from freshper.runs.model_files import locate
    from freshper.training.entry import prepare_data

    spec = RunSpec.read(spec_file)
    with RunFolder(spec_file.parent).noting_errors(), keeping_warnings(spec_file.parent, anew=True):
        if spec.model != MINIATURE and not data_only:
            locate(spec.model)
        stamp = inputs.stamp(spec)
        fingerprints = prepare_data(spec)
        inputs.note(spec, fingerprints, stamp)
        print(json.dumps(fingerprints))


def warm_start(spec_file: SpecFile) -> None:
    from freshper.training.standalone import make_start_weights

    with RunFolder(spec_file.parent).noting_errors(), keeping_warnings(spec_file.parent):
        make_start_weights(spec := RunSpec.read(spec_file))
        write_text(
            spec_file.with_name(RECORD), (setup_folder(spec) / RECORD).read_text()
        )  # the rule's output


def select(search: Path) -> None:
    from freshper.tuning import selection

    record = selection.select(search)
    values = " ".join(f"{key}={value}" for key, value in record.best.values.items())
    print(
        f"Trial {record.winner} wins, with a validation {record.metric} of {record.best.score:.3f}: {values}"
    )


def launch(spec_file: SpecFile) -> None:
    from freshper.workflow import launch

    if JOINING in os.environ:  # or it would hold its run's folder against the next `freshper join`
        die_with_parent()
    launch.launch(spec_file)
