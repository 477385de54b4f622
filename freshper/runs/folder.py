"""One run's folder: its frozen spec, its lock, and the names of what it writes."""

import json
import os
import shlex
import shutil
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from freshper import alarms
from freshper.config import yaml_files
from freshper.config.spec import RunSpec
from freshper.errors import UserError
from freshper.exits import refusing_exits
from freshper.io import RETRAIN, json_rows, parse_mapping, write_text
from freshper.runs.cures import REASON, Cures
from freshper.runs.identity import Identity

MetricsRow = dict[str, float]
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
        self.policy = path / "policy"
        self.kept_policies = path / "policies"
        self.tensorboard = path / "tensorboard"
        self._lock_file = path / ".lock"

    def checkpoint(self, iteration: int) -> Path:
        return self.checkpoints / f"{iteration:06}"

    def kept_policy(self, iteration: int) -> Path:
        return self.kept_policies / f"{iteration:06}"

    def saved(self) -> list[Path]:
        """The checkpoints, newest first."""
        return sorted(self.checkpoints.glob("[0-9]*"), reverse=True)

    @property
    def study(self) -> Path | None:
        """The results folder of the study whose job this is, if it is one."""
        above = self.path.resolve().parents
        if not (self.job_file.exists() and len(above) > 3 and above[2].name in ("runs", "trials")):
            return None
        return Path(os.path.relpath(above[3]))

    def outputs(self) -> list[Path]:
        """All that training writes. The provenance is last, so that what is left of a move still has it."""
        files = [
            self.result_file,
            self.metrics_file,
            self.staleness_file,
            self.error_file,
            self.warnings_file,
        ]
        folders = [self.checkpoints, self.policy, self.kept_policies, self.episodes, self.tensorboard]
        return [*files, *folders, self.provenance_file]

    def cures(self) -> Cures:
        """Its study's, or else those of the `freshper train` that this process runs."""
        if self.study:
            return Cures.of_study(self.study)
        typed = sys.argv[2:] if sys.argv[1:2] == ["train"] else [str(self.spec_file)]
        words = ["freshper", "train", *(word for word in typed if not word.startswith("accept_code_change="))]
        return Cures(shlex.join([*words, "--retrain"]), shlex.join([*words, f"accept_code_change={REASON}"]))

    def provenance(self) -> dict[str, Any]:
        path = self.provenance_file
        if not path.exists():
            raise UserError(f"{path} is missing. {_UNCHECKABLE}")
        document = parse_mapping(path.read_bytes(), json.loads, str(path), _UNCHECKABLE)
        if not isinstance(document.get("starts"), list):
            raise UserError(f"{path} lacks its starts. {_UNCHECKABLE}")
        return document

    def identity(self) -> Identity:
        """As it was recorded, without the values of its spec."""
        document = self.provenance()
        keys = yaml_files.read_mapping(self.spec_file) if document.get("format") == 1 else {}
        return Identity.recorded(document, keys, self.provenance_file, _UNCHECKABLE).model_copy(
            update={"keys": {}}
        )

    def has_trained(self) -> bool:
        """Whether there is a result, or something to resume from."""
        return self.result_file.exists() or self.policy.exists() or bool(self.saved())

    def has_results(self) -> bool:
        """False for a run that never started, or failed with nothing to resume from."""
        if self.has_trained() or self.is_live():
            return True
        return self.metrics_file.exists() and not self.error_file.exists()

    def is_finished(self) -> bool:
        try:
            return isinstance(json.loads(self.result_file.read_bytes()), dict)
        except (FileNotFoundError, ValueError):  # a damaged result is none
            return False

    def freeze(self, spec: RunSpec) -> None:
        if self.result_file.exists():  # its spec is now a record, of which only what reports read may change
            stored = RunSpec.read(self.spec_file)
            spec = stored.model_copy(update={"label": spec.label, "look": spec.look, "swept": spec.swept})
            if spec == stored:
                return
        text = spec.to_yaml()
        if not self.spec_file.exists() or self.spec_file.read_text(encoding="utf-8") != text:
            write_text(self.spec_file, text)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder. The system lets go when the process ends, however it ends."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._lock_file)
        try:
            lock.acquire(timeout=1)  # `is_live` holds it for a moment
        except Timeout:
            raise UserError(
                f"another trainer is running in {self.path}. Wait for it or stop it; see `freshper status`."
            ) from None
        try:
            yield
        finally:
            lock.release()

    def is_live(self) -> bool:
        if not self._lock_file.exists() or not os.access(self._lock_file, os.W_OK):
            return False
        try:
            with FileLock(self._lock_file, timeout=0):
                return False
        except Timeout:
            return True

    @contextmanager
    def noting_errors(self, is_main_process: bool = True) -> Iterator[None]:
        """Keep the block's error for `freshper status`: Snakemake wipes a job's log at each attempt."""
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
        text = self.error_file.read_text(encoding="utf-8").strip() if self.error_file.exists() else ""
        return f"{text.splitlines()[-1]} (see {self.error_file})" if text.startswith("Traceback") else text

    def metrics(self) -> list[MetricsRow]:
        """The rows that were written whole."""
        content = self.metrics_file.read_bytes() if self.metrics_file.exists() else b""
        cure = f"{RETRAIN} If the run is unfinished, resuming it is enough."
        return [row for _, row in json_rows(content.split(b"\n")[:-1], self.metrics_file, cure)]

    def rewrite_metrics(self, rows: Sequence[MetricsRow]) -> None:
        write_text(self.metrics_file, "".join(json.dumps(row) + "\n" for row in rows))

    def append_metrics(self, row: MetricsRow) -> None:
        with self.metrics_file.open("a") as file:
            file.write(json.dumps(row) + "\n")

    def write_staleness(self, bins: Sequence[MetricsRow]) -> None:
        write_text(self.staleness_file, json.dumps({"format": 1, "bins": bins}) + "\n")

    def whole_metrics(self, iterations: int) -> list[MetricsRow]:
        """Those of a run that has been trained to its end."""
        rows = self.metrics()
        if [row.get("iteration") for row in rows] != [*range(iterations + 1)]:
            raise UserError(
                f"{self.metrics_file} has only {len(rows)} of the run's {iterations + 1} rows. {RETRAIN}"
            )
        return rows

    def write_result(self, iterations: int) -> None:
        """It also removes the checkpoints, except one of the last iteration."""
        rows, last = self.whole_metrics(iterations), self.checkpoint(iterations)
        for path in {*self.saved()} - {last} if last.exists() else {self.checkpoints}:
            shutil.rmtree(path, ignore_errors=True)
        curve = [row for row in rows if "eval_success" in row]
        result = {"format": 1} | {
            key: rows[-1][key] for key in ("iteration", "episodes", "updates", "tokens")
        }
        for metric in ("success", "score"):
            values = [row[f"eval_{metric}"] for row in curve]
            result |= {
                f"start_{metric}": values[0],
                f"final_{metric}": values[-1],
                f"peak_{metric}": max(values),
            }
        write_text(
            self.result_file, json.dumps(result | {"time_total": rows[-1]["time_total"]}, indent=1) + "\n"
        )
