"""The image in a row: checked at once, decoded when an episode needs it."""

import hashlib
import io
import json
from dataclasses import dataclass, field, replace
from pathlib import Path

from PIL import Image, ImageOps

from freshper.data.cache import cached
from freshper.data.problem import Problem
from freshper.data.row import Column, Row, is_blank
from freshper.errors import UserError

MAX_BYTES = 20_000_000
MAX_PIXELS = 4096 * 4096


@dataclass(frozen=True)
class Picture:
    name: str
    digest: str
    content: Path | bytes = field(repr=False)

    def __call__(self) -> Image.Image:
        with Image.open(
            io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content
        ) as file:
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I;16"):  # Converting would clip it to white.
            image = image.point(lambda level: level / 257)
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def picture_in(row: Row, folder: Path, names: Column) -> Picture | None:
    """The cell is a path from `folder`, or an image as `datasets` embeds it. A row of text has none."""
    column, cell = row.find(names) or ("", None)
    if is_blank(cell := row.restored(cell)):
        return None
    if isinstance(cell, list):
        if len(cell) > 1:
            raise row.fault(f"'{column}' holds {len(cell)} images. Join them into one.")
        cell = cell[0]
    if isinstance(cell, dict):
        cell = cell.get("bytes") or cell.get("path") or cell
    if isinstance(cell, bytes):
        return Picture("embedded", _checked_digest(row, "the embedded image", cell), cell)
    name = row.text(column, cell).replace("\\", "/")
    try:
        with (folder / name).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise row.fault(
            f"cannot open the image '{name:.200}': {getattr(error, 'strerror', error)}. "
            f"Give the path of a file, from {folder.resolve()}."
        ) from None
    return Picture(name, _checked_digest(row, f"the image '{name}'", content), (folder / name).absolute())


def with_pixels(problems: list[Problem]) -> list[Problem]:
    """With a digest of what each picture shows. That takes decoding them all, so the cache keeps it."""
    pictured = {problem.key: problem for problem in problems if problem.key}

    def write(folder: Path) -> None:
        (folder / "pixels.json").write_text(json.dumps({key: _pixels(one) for key, one in pictured.items()}))

    digests = json.loads((cached("pixels", sorted(pictured), write) / "pixels.json").read_text())
    return [replace(problem, pixels=digests.get(problem.key)) for problem in problems]


def _pixels(problem: Problem) -> str:
    assert problem.image is not None
    try:
        image = problem.image()
    except OSError as error:
        raise UserError(f"{problem.place}: its image is damaged ({error}). Save it again.") from None
    return hashlib.sha256(f"{image.size}".encode() + image.tobytes()).hexdigest()


def _checked_digest(row: Row, name: str, content: bytes) -> str:
    too_large = f"{name} is over the limit of {MAX_BYTES:,} bytes or {MAX_PIXELS:,} pixels. Scale it down."
    if len(content) > MAX_BYTES:
        raise row.fault(too_large)
    try:
        with Image.open(io.BytesIO(content)) as image:
            if image.width * image.height > MAX_PIXELS:
                raise row.fault(too_large)
            if image.format == "PNG":  # Its checksums are far quicker than decoding.
                image.verify()
            else:
                image.draft(None, (1, 1))
                image.load()
    except Image.DecompressionBombError:
        raise row.fault(too_large) from None
    except (OSError, SyntaxError):
        raise row.fault(f"{name} is damaged or is no image. Save it again as PNG or JPEG.") from None
    return hashlib.sha256(content).hexdigest()
