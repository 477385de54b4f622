"""The rows of a study's files, and the check that each passes."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    ValidationError,
    field_validator,
    model_validator,
)

from freshper.errors import UserError, complaint, unknown
from freshper.report.methods import METHODS
from freshper.swept import short_key

FORMAT = 2
SWEPT = "swept."  # begins the name of each swept key's column
Tau = Annotated[float, Field(gt=0)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    format: int
    env: str
    method: str
    tau: Tau | None = None
    seed: int
    swept: dict[str, str]
    """Its value of each key that the study varied for its method."""

    @model_validator(mode="before")
    @classmethod
    def _gather_swept(cls, row: dict[str, Any]) -> dict[str, Any]:
        swept = {key.removeprefix(SWEPT): value for key, value in row.items() if key.startswith(SWEPT)}
        return {"swept": swept} | {key: value for key, value in row.items() if not key.startswith(SWEPT)}

    @field_validator("method")
    @classmethod
    def _has_a_look(cls, method: str) -> str:
        if method not in METHODS:
            raise ValueError(unknown("method", method, METHODS))
        return method

    @property
    def run_name(self) -> str:
        """Unique within a study, and fit for messages."""
        tau = "" if self.tau is None else f" tau={self.tau}"
        swept = "".join(f" {short_key(key)}={value}" for key, value in sorted(self.swept.items()))
        return f"{self.env} {self.method}{tau}{swept} seed={self.seed}"

    @property
    def identity(self) -> dict[str, Any]:
        """The fields that all records of a run share."""
        return self.model_dump(include=set(Record.model_fields))

    def as_row(self) -> dict[str, Any]:
        return self.model_dump(exclude={"swept"}) | swept_columns(self.swept)


def swept_columns(swept: Mapping[str, str]) -> dict[str, str]:
    return {SWEPT + key: value for key, value in swept.items()}


class Run(Record):
    """A planned run."""

    state: Literal["complete", "partial", "missing"]
    scale: str
    iterations: int
    age_unit: Literal["updates", "iterations"]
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

    @property
    def is_complete(self) -> bool:
        return self.state == "complete"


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

    @property
    def measures(self) -> dict[str, float]:
        return {"success": self.success, "score": self.score, **self.__pydantic_extra__}


class Drift(Record):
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


class Turn(BaseModel):
    model_config = ConfigDict(frozen=True, serialize_by_alias=True)

    speaker: Literal["environment", "policy"] = Field(alias="from")
    text: str


class Sample(Record):
    """One evaluation episode. The same `number` is the same problem at both moments."""

    moment: Literal["start", "final"]
    number: int
    success: bool
    score: FiniteFloat
    turns: list[Turn]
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
