"""Images that a table names or embeds, loaded as data: URIs and given their positions in the prompt."""

import base64
import binascii
import io
import posixpath
import re
import unicodedata
from typing import Any

from PIL import Image, ImageOps

from llm_studio.data.examples import ContentPart, Conversation, Message, image_parts
from llm_studio.data.table import CellError, Table, as_text

PLACEHOLDER = "<image>"


def open_image(uri: str) -> Image.Image:
    return ImageOps.exif_transpose(Image.open(io.BytesIO(base64.b64decode(uri.partition(",")[2])))).convert("RGB")


def attach_images(prompt: list[Message], sources: list[Any], table: Table) -> tuple[Conversation, tuple[str, ...]]:
    """Loads the images for the prompt's image parts or <image> tags. With neither, they open the first user turn."""
    remaining = list(sources)
    if not remaining and all(isinstance(message["content"], str) for message in prompt):
        return tuple(prompt), ()
    expanded = [{**message, "content": _to_parts(message["content"])} for message in prompt]
    parts = [part for message in expanded for part in image_parts(message)]
    if not parts:
        parts = [{"type": "image"} for _ in remaining]
        next((message for message in expanded if message["role"] == "user"), expanded[-1])["content"][:0] = parts
    if (wanted := sum(not part.get("source") for part in parts)) != len(remaining):
        raise CellError(f"gives {len(remaining)} images, but the prompt has places for {wanted}")
    images = tuple(load_image(part.pop("source", None) or remaining.pop(0), table) for part in parts)
    return tuple(new if image_parts(new) else old for old, new in zip(prompt, expanded, strict=True)), images


def _to_parts(content: str | list[ContentPart]) -> list[ContentPart]:
    if not isinstance(content, str):
        return [part.copy() for part in content]
    pieces = [piece for piece in re.split(f"({PLACEHOLDER})", content) if piece]
    return [{"type": "image"} if piece == PLACEHOLDER else {"type": "text", "text": piece} for piece in pieces]


def load_image(source: Any, table: Table) -> str:
    if isinstance(source, dict):
        source = source.get("bytes") or source.get("url") or source.get("path")
    name = as_text(source).strip()
    try:
        data = base64.b64decode(name.partition(",")[2]) if name.startswith("data:") else _read_image_file(name, table)
        with Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")) as image:
            image.verify()
            return f"data:{image.get_format_mimetype()};base64,{base64.b64encode(data).decode()}"
    except (OSError, SyntaxError, binascii.Error, Image.DecompressionBombError):
        raise CellError(f"names {name[:60]!r}, which is not a readable PNG, JPEG, WebP, GIF, BMP or TIFF") from None


def _read_image_file(name: str, table: Table) -> bytes:
    if "://" in name:
        raise CellError(f"names {name[:80]!r}, but URLs are not fetched. Zip the image files with the table")
    file = posixpath.normpath(name.replace("\\", "/"))
    key = file if file in table.attachments else unicodedata.normalize("NFC", file)
    if key not in table.attachments:
        path = None if table.folder is None or "\0" in name else (table.folder / file).resolve()
        if not (path and table.folder and path.is_relative_to(table.folder.resolve()) and path.is_file()):
            raise CellError(f"names the image {name[:80]!r}, which was not found in the table's folder or zip")
        table.attachments[key] = path.read_bytes()
    return table.attachments[key]
