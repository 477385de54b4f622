"""Reads YAML as people type it, and refuses what would silently mean something else."""

import re
from pathlib import Path
from typing import Any

import yaml

from freshper.errors import UserError

MOST_VALUES, DEEPEST = 100_000, 32


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(None, None, f"'{key.value}' is given twice", key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _decimal(loader: _Loader, node: yaml.ScalarNode) -> int | str:
    # YAML 1.1 reads 010 as eight and 1:30 as ninety.
    digits = node.value.replace("_", "")
    return int(digits) if re.fullmatch(r"[-+]?\d+", digits) else node.value


# YAML 1.1 also takes 1e-6 for text.
_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
_Loader.add_constructor("tag:yaml.org,2002:int", _decimal)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)  # no key takes a date


def _check_size(text: str | bytes, source: object) -> None:
    """Count the parser's events, since building deep values overflows the stack, and aliases multiply."""
    total = 0
    size_of_anchor: dict[str | None, int] = {}
    open_blocks: list[tuple[str | None, int]] = []  # each with its anchor, and the total at its start
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            open_blocks.append((event.anchor, total))
            size_of_anchor[event.anchor] = MOST_VALUES  # an alias inside its own block has no end
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before = open_blocks.pop()
            size_of_anchor[anchor] = total - before
        total += size_of_anchor.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
        if total > MOST_VALUES or len(open_blocks) > DEEPEST:
            raise UserError(
                f"{source}: with its aliases written out, this is over the limit of {MOST_VALUES:,} values "
                f"or {DEEPEST} levels of nesting. Write it more plainly."
            )


def parse(text: str | bytes, source: object) -> Any:
    try:
        _check_size(text, source)
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        lines = (text if isinstance(text, str) else text.decode(errors="replace")).splitlines()
        line = lines[number] if number < len(lines) else ""
        # The repr shows the tabs and no-break spaces that an editor hides.
        raise UserError(
            f"{source}, line {number + 1}: {error.problem}, at or just before {line[:200]!r}. "
            "Write one 'key: value' a line, with plain spaces."
        ) from None
    except yaml.YAMLError:
        raise UserError(f"{source}: this is not UTF-8 text. Save the file as UTF-8.") from None


def read_mapping(path: Path) -> dict[str, Any]:
    try:
        values = parse(path.read_bytes(), path)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Check the path.") from None
    if not isinstance(values, dict):
        raise UserError(f"{path}: expected lines of the form 'key: value'.")
    return {str(key): value for key, value in values.items()}


def dump(values: Any) -> str:
    return yaml.dump(values, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True)
