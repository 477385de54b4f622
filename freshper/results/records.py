"""The rows of a study's files, and the check that each passes."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationError,
    model_validator,
)

from freshper.errors import UserError, complaint
from freshper.report.methods import MethodStyle
from freshper.swept import short_key

FORMAT = 3
SWEPT = "swept."  # begins the name of each swept key's column
TRIALS = "trials"  # what sets a tuned method's second search apart. It is swept, but is no key of a run
Tau = Annotated[float, Field(gt=0)]
Temperature = Annotated[FiniteFloat, Field(ge=0)]
STOPWATCHES = ("time_learner_idle", "time_sampler_idle", "time_sampler_busy")
"""`metrics.jsonl` has each iteration's seconds, and `curves.csv` their running totals."""
SPARSE_COLUMNS = (
    *("temperature", "eval_temperature", "eval_samples"),
    *("test_sets", "test_sets_digest", "accepted_changes", "warnings"),
    *("lag", "samplers", "ranks"),
    *("tokens_scored", "episodes_replayed", *STOPWATCHES),
)
"""Written only if some run has a value, so that an older study's file stays as it is."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    format: int
    env: str
    method: Annotated[str, Field(min_length=1)]
    tau: Tau | None = None
    seed: int
    swept: dict[str, str]
    """Its value of each key that the study varied for its method."""

    @model_validator(mode="before")
    @classmethod
    def _gather_swept(cls, row: dict[str, Any]) -> dict[str, Any]:
        swept = {key.removeprefix(SWEPT): value for key, value in row.items() if key.startswith(SWEPT)}
        return {"swept": swept} | {
            key: value for key, value in row.items() if not key.startswith(SWEPT) and key != "arm"
        }

    @property
    def arm(self) -> str:
        """What the seeds of an arm share, as one name that is never empty: `freshper tau=30 alpha=0.3`."""
        tau = "" if self.tau is None else f" tau={self.tau}".removesuffix(".0")
        swept = "".join(f" {short_key(key)}={value}" for key, value in sorted(self.swept.items()))
        return f"{self.method}{tau}{swept}"

    @property
    def run_name(self) -> str:
        """Unique within a study, and fit for messages."""
        return f"{self.env} {self.arm} seed={self.seed}"

    @property
    def identity(self) -> dict[str, Any]:
        """The fields that all records of a run share."""
        return self.model_dump(include=set(Record.model_fields))

    def as_row(self) -> dict[str, Any]:
        row = self.model_dump(exclude={"swept"}) | {"arm": self.arm} | swept_columns(self.swept)
        return {key: value for key, value in row.items() if value is not None or key not in SPARSE_COLUMNS}


def swept_columns(swept: Mapping[str, str]) -> dict[str, str]:
    return {SWEPT + key: value for key, value in swept.items()}


class Run(Record):
    """A planned run."""

    state: Literal["complete", "partial", "missing"]
    scale: str
    iterations: int
    age_unit: Literal["updates", "iterations"] | None = None  # only some methods have the key
    eval_split: Literal["test", "validation"]
    model: str
    title: str
    metric: Literal["success", "score"]
    figure: Literal["text", "vision", "controls"]
    default_tau: Tau
    inputs: str | None = None
    commit: str | None = None
    changed: str = ""
    """The swept keys, between spaces, in which it differs from the study's unswept run."""
    rehearsal: bool = False
    # The spec's `look`, if it has one.
    method_title: str | None = None
    method_colour: Annotated[str, Field(pattern="^#[0-9a-fA-F]{6}$")] | None = None
    method_marker: str | None = None
    # Empty where the spec leaves the key at its default. Older files lack `temperature` too.
    temperature: Temperature | None = None
    eval_temperature: Temperature | None = None
    eval_samples: Annotated[int, Field(gt=0)] | None = None
    test_sets: Annotated[str, Field(pattern=r"^[\w.-]+( [\w.-]+)*$")] | None = None
    """Their names, between spaces."""
    test_sets_digest: str | None = None
    accepted_changes: str | None = None
    """The reason for each change of code that the user accepted, one on a line."""
    warnings: str | None = None
    """What the run warned of, one on a line."""
    # Empty for the defaults: no lag, no ranks that only sample, and one process.
    lag: Annotated[int, Field(ge=0)] | None = None
    samplers: Annotated[int, Field(ge=0)] | None = None
    ranks: Annotated[int, Field(gt=0)] | None = None
    """At the run's last start."""

    @property
    def evaluated_at(self) -> float | None:
        """The temperature, if it is known."""
        return self.temperature if self.eval_temperature is None else self.eval_temperature

    @property
    def style(self) -> MethodStyle | None:
        parts = [part or "" for part in (self.method_title, self.method_colour, self.method_marker)]
        return MethodStyle(*parts) if any(parts) else None

    @property
    def is_complete(self) -> bool:
        return self.state == "complete"


def column_of(measure: str) -> str:
    """In `curves.csv`. A measure keeps its `eval_` only if the bare name is taken, as `episodes` is."""
    is_ours = measure in {"arm", *Point.model_fields} - {"success", "score", "problems", "eval_episodes"}
    return f"eval_{measure}" if is_ours or measure.startswith(SWEPT) else measure


class Point(Record):
    """One evaluation of a complete run. Further measures are its extra fields."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, FiniteFloat]

    iteration: int
    episodes: int
    updates: int
    tokens: int
    seconds: FiniteFloat
    success: FiniteFloat
    score: FiniteFloat
    eval_episodes: int
    problems: int
    # Runs begun under format 1 did not record these.
    episodes_trained: int | None = None
    tokens_trained: int | None = None
    train_seconds: FiniteFloat | None = None
    surprisal: FiniteFloat | None = None
    """The mean over the fresh batches since the evaluation before."""
    tokens_scored: int | None = None
    episodes_replayed: int | None = None
    time_learner_idle: FiniteFloat | None = None
    time_sampler_idle: FiniteFloat | None = None
    time_sampler_busy: FiniteFloat | None = None

    @property
    def measures(self) -> dict[str, float]:
        return {"success": self.success, "score": self.score, **self.__pydantic_extra__}


class DriftRecord(Record):
    """Measured on a run's draws of about one age, in the evaluation interval that ends at `iteration`."""

    iteration: int
    age: Annotated[FiniteFloat, Field(ge=0)]
    draws: Annotated[int, Field(gt=0)]
    kl: FiniteFloat
    ess: FiniteFloat
    clipped: FiniteFloat

    def rounded(self) -> Self:
        """Six digits exceed what was measured, and halve the file."""
        names = ("age", "kl", "ess", "clipped")
        return self.model_copy(update={name: float(f"{getattr(self, name):.6g}") for name in names})


class SampleTurn(BaseModel):
    model_config = ConfigDict(frozen=True, serialize_by_alias=True)

    speaker: Literal["environment", "policy"] = Field(alias="from")
    text: str


class Sample(Record):
    """One evaluation episode. The same `number` is the same problem at both moments."""

    moment: Literal["start", "final"]
    number: int
    success: bool
    score: FiniteFloat
    turns: list[SampleTurn]
    images: list[str]
    """File names in a run's folder, and PNG in base 64 in a study's."""
    is_cut: bool = False


R = TypeVar("R", bound=Record)


def parse(kind: type[R], values: Mapping[str, Any], place: str, cure: str, keys: Mapping[str, str]) -> R:
    """Build a record. `keys` holds the fields that go by another name in the file at `place`."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        field = str(fault["loc"][0])
        raise UserError(
            f"{place}: {keys.get(field, field)}: {complaint(fault).rstrip('.')}. {cure}"
        ) from None
