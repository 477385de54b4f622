"""What a method, a backbone or a loss can be told."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Annotated

from typer import Argument

from freshper.errors import UserError, choose
from freshper.plugins import PARTS, Part, imported
from freshper.swept import value_text


def keys(
    parts: Annotated[
        list[str] | None, Argument(help="Methods, backbones or losses: names or module:Class.")
    ] = None,
) -> None:
    """List the keys of a method, a backbone or a loss. Without one, list the built-in ones."""
    print(describe(parts or []))


def describe(names: Sequence[str]) -> str:
    if not names:
        lines = [
            f"{kind.key}={name}: {_summary(kind.load(name))}" for kind in PARTS for name in kind.built_in
        ]
        return "\n".join(
            [*lines, "", "`freshper keys NAME` lists the keys of one of these, or of your module:Class."]
        )
    return "\n\n".join("\n".join(_lines(title, part)) for name in names for title, part in _parts(name))


def _parts(typed: str) -> list[tuple[str, type[Part]]]:
    """A backbone and a loss may have the same name."""
    if not {":", "."} & set(typed):
        name = choose("method, backbone or loss", typed, {name for kind in PARTS for name in kind.built_in})
        return [(f"{kind.key}={name}", kind.load(name)) for kind in PARTS if name in kind.built_in]
    found = imported(typed)
    for kind in (
        kind for kind in PARTS if isinstance(found, type) and issubclass(found, imported(kind.base))
    ):
        return [(f"{kind.key}={typed}", kind.load(typed))]
    raise UserError(f"'{typed}' must be a subclass of Method, AdvantageEstimator or Loss.")


def _lines(title: str, part: type[Part]) -> Iterator[str]:
    yield f"{title}: {_summary(part)}".removesuffix(": ")
    for key, field in part.Keys.model_fields.items():
        default = (
            "" if field.is_required() else f" = {value_text(field.get_default(call_default_factory=True))}"
        )
        yield f"  {key + default:<28}  {' '.join((field.description or '').split())}".rstrip()
    for key, value in getattr(part, "defaults", {}).items():
        yield f"  It also sets {key} = {value_text(value)}."
    if not part.Keys.model_fields:
        yield "  It has no keys of its own."


def _summary(part: type[Part]) -> str:
    return inspect.cleandoc(part.__doc__ or "").partition("\n")[0]
