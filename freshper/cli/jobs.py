"""The commands that the workflow's rules run."""

import json
from pathlib import Path

from freshper.cli.options import SpecFile
from freshper.config.spec import MINIATURE, RunSpec
from freshper.io import write_text
from freshper.runs.folder import RunFolder
from freshper.runs.start_weights import RECORD, setup_folder


def fetch(spec_file: SpecFile) -> None:
    """Download and check a run's model and data, so that it can train offline."""
    from freshper.runs.model_files import locate
    from freshper.training.entry import prepare_data

    spec = RunSpec.read(spec_file)
    with RunFolder(spec_file.parent).noting_errors():
        if spec.model != MINIATURE:
            locate(spec.model)
        print(json.dumps(prepare_data(spec)))


def warm_start(spec_file: SpecFile) -> None:
    from freshper.training.standalone import make_start_weights

    with RunFolder(spec_file.parent).noting_errors():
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

    launch.launch(spec_file)
