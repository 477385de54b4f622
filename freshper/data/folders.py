"""Which files of a folder make up which split."""

import re
from pathlib import Path

from freshper.data.tables import is_table
from freshper.errors import UserError

_SHARD = re.compile(r"(?P<stem>.+?)[-_](?P<number>\d{1,9})(?:-of-(?P<of>\d{1,9})(?:-\w+)?)?\.[\w.]+")
_BOOKKEEPING = {"dataset_dict.json", "dataset_info.json", "dataset_infos.json", "state.json"}
_SPLITS = ("train", "test")


def split_files(path: Path) -> tuple[list[Path], list[Path]]:
    """Those to train on, and those to test on, if the folder tells them apart."""
    if not path.is_dir():
        return [path], []
    train, test = (_named(path, split) for split in _SPLITS)
    if train and test:
        return train, test
    if not _tables(path) and not train and (path / "data").is_dir():  # as the hub lays a data set out
        return split_files(path / "data")
    if train and not _table_in(path):
        if unused := [other.name for other in _tables(path) if other not in train]:
            raise UserError(
                f"{path} has no test split, and {', '.join(unused):.200} would not be used. Choose the files "
                "with 'data: {train: FILE, test: FILE}', or give one file and it will be split."
            )
        return train, []
    return files(path), []


def files(path: Path) -> list[Path]:
    """A file, or a folder's one table, which may be in shards."""
    if not path.is_dir():
        return [path]
    if not (found := _table_in(path)):
        raise UserError(
            f"{path}: expected one table of problems, such as metadata.jsonl, but found "
            f"{', '.join(table.name for table in _tables(path)) or 'none':.200}. Give the path of the file."
        )
    return found


def _tables(folder: Path) -> list[Path]:
    tables = sorted(path for path in folder.glob("[!.]*") if is_table(path) and path.suffix != ".txt")
    if (folder / "state.json").exists() and (saved := list(folder.glob("data-*-of-*.arrow"))):
        return sorted(saved)  # `save_to_disk` wrote it, and `map` may since have left its caches here
    return [path for path in tables if path.name not in _BOOKKEEPING]


def _table_in(folder: Path) -> list[Path]:
    tables = _tables(folder)
    shards = [_SHARD.fullmatch(path.name) for path in tables]
    stems = {shard["stem"] if shard else None for shard in shards}
    if len(stems) == 1 and None not in stems:
        return _complete(tables)
    return tables if len(tables) == 1 else _named(folder, "metadata")


def _named(folder: Path, stem: str) -> list[Path]:
    whole = [path for path in folder.glob(f"{stem}.*") if is_table(path)] + list(folder.glob(f"{stem}/"))
    if whole:
        return files(whole[0]) if len(whole) == 1 else []
    shards = (path for path in _tables(folder) if (s := _SHARD.fullmatch(path.name)) and s["stem"] == stem)
    return _complete(list(shards))


def _complete(shards: list[Path]) -> list[Path]:
    named = [found for path in shards if (found := _SHARD.fullmatch(path.name))]
    for shard in named:
        if shard["of"] and not int(shard["of"]) == len({one["number"] for one in named}) == len(named):
            raise UserError(
                f"{shards[0].parent}: {shard[0]} is one of {int(shard['of'])} shards, but the folder has "
                f"{len(named)}. Fetch the missing ones, or remove those of another export."
            )
    return shards
