"""The picture in a row, which is checked at once and decoded when an episode needs it."""

import hashlib
import io
import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from PIL import Image, ImageOps

from freshper.data.cache import cached
from freshper.data.problem import Problem
from freshper.data.row import Row, is_blank
from freshper.data.sources import Layout
from freshper.errors import UserError

MAX_BYTES = 20_000_000
MAX_PIXELS = 4096 * 4096
_PICTURE_COLUMN = re.compile(r"(decoded_)?(image|img|picture|figure|diagram)s?(_(path|url|file))?(_?\d+)?")
_PICTURE_FILE = re.compile(r"\.(png|jpe?g|gif|bmp|webp|tiff?)$|^data:image/", re.I)


@dataclass(frozen=True)
class Picture:
    name: str
    digest: str
    content: Path | bytes = field(repr=False)

    def __call__(self) -> Image.Image:
        """Return the picture upright, in RGB and over white."""
        source = io.BytesIO(self.content) if isinstance(self.content, bytes) else self.content
        with Image.open(source) as file:
            image = ImageOps.exif_transpose(file)
        if image.mode.startswith("I;16"):  # Converting would clip it to white.
            image = image.point(lambda level: level / 257)
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")


def read_picture(row: Row, folder: Path, layout: Layout) -> Picture | None:
    """Return the row's picture, if it has one: a path from `folder`, or an image as `datasets` embeds it."""
    cell = row.find(*layout.image)
    value = row.parsed(cell.value) if cell else None
    if cell is None or is_blank(value):
        return None
    if isinstance(value, list):
        if len(value) > 1:
            raise row.unusable(f"'{cell.name}' holds {len(value)} images. Join them into one.")
        value = value[0]
    if isinstance(value, dict):
        value = value.get("bytes") or value.get("path") or value
    if isinstance(value, bytes):
        return Picture("embedded", _checked_digest(row, "the embedded image", value), value)

    name = row.text(cell.name, value).replace("\\", "/")
    path = (folder / name).absolute()
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise row.unusable(f"cannot open the image '{name:.200}': {error!s:.300}. Mend its path.") from None
    return Picture(name, _checked_digest(row, f"the image '{name}'", content), path)


def _checked_digest(row: Row, name: str, content: bytes) -> str:
    too_large = f"{name} is over the limit of {MAX_BYTES:,} bytes or {MAX_PIXELS:,} pixels. Scale it down."
    if len(content) > MAX_BYTES:
        raise row.unusable(too_large)
    try:
        with Image.open(io.BytesIO(content)) as image:
            if image.width * image.height > MAX_PIXELS:
                raise row.unusable(too_large)
            if image.format == "PNG":  # Its checksums are far quicker than decoding.
                image.verify()
            else:
                image.draft(None, (1, 1))
                image.load()
    except Image.DecompressionBombError:
        raise row.unusable(too_large) from None
    except (OSError, SyntaxError):
        raise row.unusable(f"{name} is damaged or is no image. Save it again as PNG or JPEG.") from None
    return hashlib.sha256(content).hexdigest()


def with_pixel_digests(problems: list[Problem]) -> list[Problem]:
    """Add a digest of what each picture shows. That takes decoding them all, so the cache keeps it."""
    by_key = {problem.key: (problem.image, problem.place) for problem in problems if problem.image}

    def write(folder: Path) -> None:
        digests = {}
        for key, (draw, place) in by_key.items():
            try:
                image = draw()
            except OSError as error:
                raise UserError(f"{place}: its image is damaged ({error}). Save it again.") from None
            digests[key] = hashlib.sha256(f"{image.size}".encode() + image.tobytes()).hexdigest()
        (folder / "pixels.json").write_text(json.dumps(digests))

    digests = json.loads((cached("pixels", sorted(map(str, by_key)), write) / "pixels.json").read_text())
    return [replace(problem, pixels=digests.get(problem.key)) for problem in problems]


def is_picture(name: str, value: object) -> bool:
    """Judge a cell by its content, and a path by its column too, since an `id` may be a file's name."""
    first = value[0] if isinstance(value, list) and value else value
    if isinstance(first, dict) and first.keys() == {"bytes", "path"}:
        return True
    if name in ("image", "images", "image_path"):
        return not is_blank(value) and value != "[]"
    if _PICTURE_COLUMN.fullmatch(name):
        return isinstance(first, bytes) or "://" in str(first) or bool(_PICTURE_FILE.search(str(first)))
    return name == "file_name" and bool(_PICTURE_FILE.search(str(first)))
