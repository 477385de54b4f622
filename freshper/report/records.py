"""The rows of `runs.csv` and `curves.csv`, and the checks that every report input passes."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, ValidationError, field_validator

from freshper.errors import UserError, unknown
from freshper.report.methods import METHODS

FORMAT = 1
Tau = Annotated[float, Field(gt=0)]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    format: int
    env: str
    method: str
    tau: Tau | None = None
    seed: int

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
        return f"{self.env} {self.method}{tau} seed={self.seed}"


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

    @property
    def measures(self) -> dict[str, float]:
        return {"success": self.success, "score": self.score, **self.__pydantic_extra__}


R = TypeVar("R", bound=Record)


def parse(kind: type[R], values: Mapping[str, Any], place: str, cure: str, keys: Mapping[str, str]) -> R:
    """Build a record. `keys` holds the fields that go by another name in the file at `place`."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        fault = error.errors()[0]
        field = str(fault["loc"][0])
        if fault["type"] == "missing":
            cause = "is missing."
        elif fault["type"] == "value_error":
            cause = f"is wrong: {fault['ctx']['error']}"
        else:
            cause = f"{fault['msg'].removeprefix('Input ')}, not {fault['input']!r}."
        raise UserError(f"{place}: {keys.get(field, field)} {cause} {cure}") from None


def check_format(values: Mapping[str, Any], place: str, cure: str) -> None:
    """Comes before all other checks, since a newer format may have other keys."""
    version = str(values.get("format"))
    if version.isdecimal() and int(version) > FORMAT:
        raise UserError(
            f"{place}: format {version} is newer than format {FORMAT}, which this freshper reads. "
            "Upgrade freshper."
        )
    if version != str(FORMAT):
        raise UserError(f"{place}: format should be {FORMAT}, not {version}. {cure}")
