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
from freshper.data.row import Row, column_name, is_blank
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
    cell = row.find(layout.image)
    if cell is None:
        return None
    value = row.parsed(cell.value)
    if is_blank(value):
        return None
    if isinstance(value, list):
        if len(value) > 1:
            raise row.unusable(f"'{cell.name}' holds {len(value)} images. Join them into one.")
        value = value[0]
    if isinstance(value, dict):
        value = value.get("bytes") or value.get("path") or value
    if isinstance(value, bytes):
        _check_image(row, "the embedded image", value)
        return Picture("embedded", hashlib.sha256(value).hexdigest(), value)

    name = row.text(cell.name, value).replace("\\", "/")
    try:
        with (folder / name).open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (OSError, ValueError) as error:
        raise row.unusable(
            f"cannot open the image '{name:.200}': {getattr(error, 'strerror', error)}. "
            f"Give the path of a file, from {folder.resolve()}."
        ) from None
    _check_image(row, f"the image '{name}'", content)
    return Picture(name, hashlib.sha256(content).hexdigest(), (folder / name).absolute())


def _check_image(row: Row, name: str, content: bytes) -> None:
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


def with_pixel_digests(problems: list[Problem]) -> list[Problem]:
    """Add a digest of what each picture shows. That takes decoding them all, so the cache keeps it."""
    by_key = {problem.key: problem for problem in problems if problem.key}

    def write(folder: Path) -> None:
        digests = {key: _pixel_digest(problem) for key, problem in by_key.items()}
        (folder / "pixels.json").write_text(json.dumps(digests))

    digests = json.loads((cached("pixels", sorted(by_key), write) / "pixels.json").read_text())
    return [replace(problem, pixels=digests.get(problem.key)) for problem in problems]


def _pixel_digest(problem: Problem) -> str:
    assert problem.image is not None
    try:
        image = problem.image()
    except OSError as error:
        raise UserError(f"{problem.place}: its image is damaged ({error}). Save it again.") from None
    return hashlib.sha256(f"{image.size}".encode() + image.tobytes()).hexdigest()


def check_no_picture_is_lost(row: Row, problem: Problem, layout: Layout) -> None:
    """Refuse a row with a picture that the model would not see."""
    image_cell = row.find(layout.image)
    for heading, value in row.cells:
        name = column_name(heading)
        if name in layout.named or not _is_picture(name, value):
            continue
        is_image_column = image_cell is not None and column_name(image_cell.name) == name
        choose = f"'columns: {{image: {heading}}}'"
        if not layout.pictures:
            keys = "'pictures: true'" if is_image_column else f"'pictures: true' and {choose}"
            cure = f"Show it with {keys}, in a setting that has that rule"
        elif is_image_column or (problem.image and not heading[-1].isdigit()):
            continue  # A second column without a number is the same picture, or its path.
        else:
            cure = f"Choose it with {choose}, join the row's pictures into one"
        raise row.file_error(
            f"the model would not see the picture in '{heading}'. {cure}, or leave it out with "
            f"'columns: {{ignore: [{heading}]}}'."
        )


def _is_picture(name: str, value: object) -> bool:
    """Judge a cell by its content, and a path by its column too, since an `id` may be a file's name."""
    first = value[0] if isinstance(value, list) and value else value
    if isinstance(first, dict) and first.keys() == {"bytes", "path"}:
        return True
    if name in ("image", "images", "image_path"):
        return not is_blank(value) and value != "[]"
    if _PICTURE_COLUMN.fullmatch(name):
        return isinstance(first, bytes) or "://" in str(first) or bool(_PICTURE_FILE.search(str(first)))
    return name == "file_name" and bool(_PICTURE_FILE.search(str(first)))
