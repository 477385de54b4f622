"""How a setting wants its rows read."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import StringConstraints

from freshper.envs.data.row import Column
from freshper.schema import Config

QUESTION = ("question", "problem", "prompt", "query")
Heading = Annotated[str, StringConstraints(pattern=r"[^\W_]")]


class Columns(Config):
    """For a column that has none of the usual names, or where two have. `a.b` is the field `b` of `a`."""

    question: Heading | None = None
    answer: Heading | None = None
    image: Heading | None = None


@dataclass(frozen=True)
class Layout:
    pictures: bool = False
    columns: Columns = Columns()  # noqa: RUF009 (it is frozen)
    template: str | None = None
    questions: Column = QUESTION
    reward_takes: Literal["row", "ground_truth"] | None = None
    """Set where a user's function scores replies. Rows are then kept whole, and answers are not parsed."""

    @property
    def question(self) -> Column:
        return (self.columns.question,) if self.columns.question else self.questions
