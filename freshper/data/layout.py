"""How a setting wants its rows read."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

from pydantic import BeforeValidator, StringConstraints

from freshper.data import templates
from freshper.data.row import Column, plain
from freshper.envs.base import added
from freshper.schema import Config, listed

QUESTION = ("question", "problem", "prompt", "query")
IMAGE = ("image", "images", "image_path", "file_name")
Heading = Annotated[str, StringConstraints(pattern=r"[^\W_]")]
Headings = Annotated[
    tuple[Heading, ...], BeforeValidator(lambda typed: typed if isinstance(typed, tuple) else listed(typed))
]


class Columns(Config):
    """For a column that has none of the usual names, or where two have. `a.b` is the field `b` of `a`."""

    question: Heading | None = None
    answer: Heading | None = None
    image: Heading | None = None
    options: Heading | None = added(None)
    ignore: Headings = added(())
    """Columns that look like a part of the problem, and are meant to be left out."""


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

    @property
    def image(self) -> Column:
        return (self.columns.image,) if self.columns.image else IMAGE

    @cached_property
    def fields(self) -> list[str]:
        """The columns that the template fills in."""
        return templates.fields(self.template or "")

    @cached_property
    def ignored(self) -> frozenset[str]:
        return frozenset(map(plain, self.columns.ignore))

    @cached_property
    def placed(self) -> frozenset[str]:
        """The columns whose use the setting has decided, so that the reader need not ask."""
        named = [*self.fields, self.columns.question, self.columns.answer]
        return frozenset(plain(name.partition(".")[0]) for name in named if name)
