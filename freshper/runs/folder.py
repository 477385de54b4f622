"""One run's folder: its frozen spec, its lock, the files that it gets, and the commands that redo it."""

import json
import os
import shlex
import shutil
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Self

from filelock import FileLock, Timeout

from freshper import alarms
from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.exits import refusing_exits
from freshper.io import RETRAIN, json_rows, read_json, write_text
from freshper.runs.identity import Conflict, Identity, can_be_accepted
from freshper.runs.migrations import is_current, read_identity, read_spec, read_spec_values

MetricsRow = dict[str, float]
RESULT_FORMAT = STALENESS_FORMAT = 1
SUPERSEDED = "superseded"
"""The folder that keeps whatever was retrained."""
REASON = "WHY IT IS HARMLESS"
"""In an offered command, the words that the user replaces."""
JOINING = "FRESHPER_JOINING"
"""This variable is set for the workflow that `freshper join` starts, which saves its own `RerunCommands`."""
_COMMANDS_FILE = "commands.txt"
_UNCHECKABLE = "Without it, nothing shows what made the run. Restore it if you can."


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.spec_file = path / "spec.yaml"
        self.metrics_file = path / "metrics.jsonl"
        self.provenance_file = path / "provenance.json"
        self.result_file = path / "result.json"
        self.staleness_file = path / "staleness.json"
        self.job_file = path / "job.json"
        self.error_file = path / "error.txt"
        self.warnings_file = path / alarms.FILE
        self.checkpoints = path / "checkpoints"
        self.episodes = path / "episodes"
        self.log = path / "log"
        self.policy = path / "policy"
        self.kept_policies = path / "policies"
        self.tensorboard = path / "tensorboard"
        self._lock_file = path / ".lock"

    def checkpoint(self, iteration: int) -> Path:
        return self.checkpoints / f"{iteration:06}"

    def kept_policy(self, iteration: int) -> Path:
        return self.kept_policies / f"{iteration:06}"

    def saved(self) -> list[Path]:
        """Return the checkpoints, newest first."""
        return sorted(self.checkpoints.glob("[0-9]*"), reverse=True)

    def outputs(self) -> list[Path]:
        """Return all that training writes. The provenance is last, so that a move cut short leaves it."""
        return [
            *(self.result_file, self.metrics_file, self.staleness_file, self.error_file, self.warnings_file),
            *(self.checkpoints, self.policy, self.kept_policies, self.episodes, self.log, self.tensorboard),
            self.provenance_file,
        ]

    @property
    def study(self) -> Path | None:
        """The results folder of the study whose job this is, if it is one."""
        above = self.path.resolve().parents
        if self.job_file.exists() and len(above) > 3 and above[2].name in ("runs", "trials"):
            return Path(os.path.relpath(above[3]))
        return None

    def has_trained(self) -> bool:
        """Return whether there is a result, or something to resume from."""
        return self.result_file.exists() or self.policy.exists() or bool(self.saved())

    def has_results(self) -> bool:
        """Return False only for a run that never started, or that failed with nothing to resume from."""
        if self.has_trained() or self.is_live():
            return True
        return self.metrics_file.exists() and not self.error_file.exists()

    def is_finished(self) -> bool:
        try:
            return isinstance(json.loads(self.result_file.read_bytes()), dict)
        except (FileNotFoundError, ValueError):  # a damaged result is none
            return False

    def is_live(self) -> bool:
        """Return whether a trainer holds the folder."""
        if not self._lock_file.exists() or not os.access(self._lock_file, os.W_OK):
            return False
        try:
            with FileLock(self._lock_file, timeout=0):
                return False
        except Timeout:
            return True

    def claimed(self, by: str = "trainer") -> AbstractContextManager[object]:
        """Hold the folder. The system lets go when the process ends, however it ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            return FileLock(self._lock_file).acquire(timeout=1)  # `is_live` holds it for a moment
        except Timeout:
            raise UserError(f"another {by} is running in {self.path}. Wait for it, or stop it.") from None

    @contextmanager
    def noting_errors(self, is_main_process: bool = True) -> Iterator[None]:
        """Keep the block's error for `freshper status`, since Snakemake wipes a job's log at each attempt."""
        if is_main_process:
            self.error_file.unlink(missing_ok=True)
        try:
            with refusing_exits(self.error_file):
                yield
        except Exception as error:
            text = str(error) if isinstance(error, UserError) else traceback.format_exc()
            # The first rank to fail has the cause. If the disk is what failed, the error still goes on up.
            with suppress(OSError), self.error_file.open("x", encoding="utf-8") as file:
                file.write(text)
            raise

    def last_error(self) -> str:
        """Return the message of the last attempt's error, or an empty string."""
        if not self.error_file.exists():
            return ""
        text = self.error_file.read_text(encoding="utf-8").strip()
        return f"{text.splitlines()[-1]} (see {self.error_file})" if text.startswith("Traceback") else text

    def freeze(self, spec: RunSpec) -> None:
        """Write the run's spec. That of a finished run changes only in what reports alone read."""
        if self.result_file.exists():
            stored = read_spec(self.spec_file)
            spec = stored.model_copy(update={"label": spec.label, "look": spec.look, "swept": spec.swept})
            if spec == stored:
                return
        text = spec.to_yaml()
        if not self.spec_file.exists() or self.spec_file.read_text(encoding="utf-8") != text:
            write_text(self.spec_file, text)

    def provenance(self) -> dict[str, Any]:
        document = read_json(self.provenance_file, _UNCHECKABLE)
        if not isinstance(document.get("starts"), list):
            raise UserError(f"{self.provenance_file} lacks its starts. {_UNCHECKABLE}")
        return document

    def identity(self) -> Identity:
        """Return the identity that the run recorded, without the values of its spec."""
        document = self.provenance()
        keys = {} if is_current(document) else read_spec_values(self.spec_file)  # only a migration needs them
        return read_identity(document, keys, self.provenance_file, _UNCHECKABLE).with_keys({})

    def metrics(self) -> list[MetricsRow]:
        """Return the rows that were written whole."""
        content = self.metrics_file.read_bytes() if self.metrics_file.exists() else b""
        cure = f"{RETRAIN} If the run is unfinished, resuming it is enough."
        return [row for _, row in json_rows(content.split(b"\n")[:-1], self.metrics_file, cure)]

    def whole_metrics(self, iterations: int) -> list[MetricsRow]:
        """Return the rows of a run that has been trained to its end, and refuse it if any is missing."""
        rows = self.metrics()
        if [row.get("iteration") for row in rows] != list(range(iterations + 1)):
            raise UserError(
                f"{self.metrics_file} has only {len(rows)} of the run's {iterations + 1} rows. {RETRAIN}"
            )
        return rows

    def rewrite_metrics(self, rows: Sequence[MetricsRow]) -> None:
        write_text(self.metrics_file, "".join(json.dumps(row) + "\n" for row in rows))

    def append_metrics(self, row: MetricsRow) -> None:
        with self.metrics_file.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def write_staleness(self, bins: Sequence[MetricsRow]) -> None:
        write_text(self.staleness_file, json.dumps({"format": STALENESS_FORMAT, "bins": bins}) + "\n")

    def write_result(self, iterations: int) -> None:
        """Mark the run as finished, and remove its checkpoints, except one from which it can be extended."""
        rows, last = self.whole_metrics(iterations), self.checkpoint(iterations)
        obsolete = set(self.saved()) - {last} if last.exists() else {self.checkpoints}
        for path in obsolete:
            shutil.rmtree(path, ignore_errors=True)

        result: dict[str, float] = {"format": RESULT_FORMAT}
        result |= {key: rows[-1][key] for key in ("iteration", "episodes", "updates", "tokens")}
        for metric in ("success", "score"):
            curve = [row[f"eval_{metric}"] for row in rows if "eval_success" in row]
            result[f"start_{metric}"] = curve[0]
            result[f"final_{metric}"] = curve[-1]
            result[f"peak_{metric}"] = max(curve)
        result["time_total"] = rows[-1]["time_total"]
        write_text(self.result_file, json.dumps(result, indent=1) + "\n")


def set_aside(home: Path, paths: Iterable[Path]) -> Path:
    """Move these files and folders to the same places in a new folder under `home`, and return that."""
    number = next(number for number in count(1) if not (home / SUPERSEDED / str(number)).exists())
    target = home / SUPERSEDED / str(number)
    for path in paths:
        if path.exists():
            moved = target / path.relative_to(home)
            moved.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(path, moved)
    return target


class RerunCommands(NamedTuple):
    """The two commands that a refusal of stored runs offers, as the user can paste them."""

    retrain: str
    accept: str

    @classmethod
    def of_snakemake(cls, words: Sequence[str]) -> Self:
        """Return those that repeat this command line of Snakemake's, but not as a dry run."""
        dropped = ("retrain=", "accept_code_change=", "--dry")
        words = [word for word in words if word != "-n" and not word.startswith(dropped)]
        flags = [index for index, word in enumerate(words) if word in ("--config", "-C")]
        if flags:
            head, tail = words[: flags[-1] + 1], words[flags[-1] + 1 :]
        else:
            head, tail = [*words, "--config"], []
        return cls(
            retrain=shlex.join([*head, "retrain=true", *tail]),
            accept=shlex.join([*head, f"accept_code_change={REASON}", *tail]),
        )

    @classmethod
    def of_study(cls, results: Path) -> Self:
        """Return those that the last command to run the study saved, for its jobs and its report to offer."""
        path = results / _COMMANDS_FILE
        lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
        if len(lines) == 2:
            return cls(*lines)
        name = results.resolve().name
        return cls.of_snakemake(["snakemake", "--cores", "all", "--config", f"study={name}"])

    @classmethod
    def of_run(cls, folder: RunFolder) -> Self:
        """Return those of the run's study, or else of the `freshper train` that this process runs."""
        if folder.study:
            return cls.of_study(folder.study)
        typed = sys.argv[2:] if sys.argv[1:2] == ["train"] else [str(folder.spec_file)]
        words = ["freshper", "train", *(word for word in typed if not word.startswith("accept_code_change="))]
        return cls(shlex.join([*words, "--retrain"]), shlex.join([*words, f"accept_code_change={REASON}"]))

    def save(self, results: Path) -> None:
        write_text(results / _COMMANDS_FILE, f"{self.retrain}\n{self.accept}\n")

    def text(self, found: Iterable[Conflict]) -> str:
        """Return the advice for these conflicts. It offers to accept only what can be accepted."""
        text = f"To train again, keeping the old results under {SUPERSEDED}/, run:\n  {self.retrain}"
        if can_be_accepted(found):
            text += f"\nOr, if the change cannot alter any result, give your reason:\n  {self.accept}"
        return text
