"""The ways in which rules name their problems. Nothing here reads data."""

from collections.abc import Callable, Mapping
from os.path import expanduser
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from freshper.errors import unknown
from freshper.schema import Config

UserPath = Annotated[Path, AfterValidator(lambda path: Path(expanduser(path)))]  # noqa: PTH111 (never raises)


class Files(Config):
    train: UserPath
    test: UserPath


class Hub(Config):
    hub: str
    config: str | None = None


class Generated(Config):
    generator: str
    """`package.module:function`, which takes no arguments and returns a list."""


def path_or(*forms: type[Config]) -> Callable[[object], object]:
    """A validator that picks the form by its keys, so that a mistake gives one error, not one per form."""

    def pick(value: object) -> object:
        if isinstance(value, (Path, *forms)) or (isinstance(value, str) and value.strip()):
            return value
        if isinstance(value, Mapping) and value:
            matching = [form for form in forms if value.keys() & form.model_fields.keys()]
            if not matching:
                keys = [key for form in forms for key in form.model_fields]
                raise ValueError(unknown("key", next(iter(value)), keys))
            if len(matching) == 1:
                return matching[0].model_validate(value)
        shapes = " or ".join("{" + ", ".join(form.model_fields) + "}" for form in forms)
        raise ValueError(f"should be a path or {shapes}, not {value!r}")

    return pick


Source = Annotated[UserPath | Files | Hub | Generated, BeforeValidator(path_or(Files, Hub, Generated))]
