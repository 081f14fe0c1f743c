"""An image or a file in a message, read from whichever provider's format it is written in."""

import base64
import contextlib
import io
import logging
from dataclasses import dataclass
from typing import Any, NamedTuple

from langchain_core.messages import HumanMessage

_WEB_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_KINDS = ("image", "audio", "video", "file")
_SHRINK_MARGIN = 0.9

logging.getLogger("pypdf").addHandler(logging.NullHandler())  # It would print what is wrong with a user's file.


class ImageLimit(NamedTuple):
    encoded_bytes: int
    """The length of one image in base64."""
    side: int


CLAUDE_IMAGE_LIMIT = ImageLimit(encoded_bytes=5_000_000, side=8000)


class Scaled(NamedTuple):
    media: "Media"
    before: tuple[int, int]
    after: tuple[int, int]


@dataclass(frozen=True)
class Media:
    given: dict[str, Any]
    standard: dict[str, Any]
    """The same block in LangChain's standard form. Empty if it cannot be read."""

    @classmethod
    def of(cls, block: dict[str, Any]) -> "Media":
        with contextlib.suppress(Exception):  # LangChain's readers assume well-formed blocks.
            (standard,) = HumanMessage([block]).content_blocks
            family = str(standard.get("mime_type")).partition("/")[0]
            if standard["type"] == "file" and family in ("audio", "video"):  # A tool can return them only as files.
                return cls(block, {**standard, "type": family})
            if standard["type"] in _KINDS:
                return cls(block, dict(standard))
        return cls(block, {})

    @property
    def kind(self) -> str:
        return str(self.standard.get("type", ""))

    @property
    def url(self) -> str:
        return str(self.standard.get("url") or "")

    @property
    def mime_type(self) -> str:
        in_url = self.url[5:100].partition(";")[0] if self.url.startswith("data:") else ""
        return str(self.standard.get("mime_type") or in_url).lower()

    @property
    def encoded(self) -> str:
        """The content in base64, or nothing for a link."""
        return str(self.standard.get("base64") or self.url.partition(",")[2]) if self.is_inline else ""

    @property
    def is_inline(self) -> bool:
        return bool(self.mime_type) and (bool(self.standard.get("base64")) or self.url.startswith("data:"))

    @property
    def is_uploaded(self) -> bool:
        return bool(self.standard.get("file_id"))

    @property
    def is_web_image(self) -> bool:
        is_linked = self._is_on_the_web and not self.mime_type
        return self.kind == "image" and (is_linked or (self.mime_type in _WEB_IMAGES and self._is_reachable))

    @property
    def is_pdf(self) -> bool:
        is_named_so = self.mime_type == "application/pdf" or (not self.mime_type and self.url.endswith(".pdf"))
        return self.kind == "file" and is_named_so and self._is_reachable

    @property
    def _is_on_the_web(self) -> bool:
        return self.url.startswith(("https://", "http://"))

    @property
    def _is_reachable(self) -> bool:
        return self.is_inline or self._is_on_the_web

    @property
    def as_url(self) -> str:
        return self.url or f"data:{self.mime_type};base64,{self.standard.get('base64')}"

    @property
    def portable(self) -> dict[str, Any]:
        """A block that every client reads. All take OpenAI's `image_url`, so that one is left as it is."""
        return self.given if isinstance(self.given.get("image_url"), dict) else self.standard

    @property
    def description(self) -> str:
        link = self.url if not self.url.startswith("data:") else ""
        kind = self.kind or self.given.get("type")
        facts = [kind, self.mime_type, link or self.given.get("uri"), self.given.get("name")]
        return " ".join(str(fact)[:300] for fact in facts if fact)

    @property
    def pages(self) -> int:
        """Anything but a PDF that can be read here counts as one page."""
        if self.is_pdf and self.is_inline:
            from pypdf import PdfReader  # It is slow to import.

            with contextlib.suppress(Exception):  # A damaged file can fail in any way.
                return max(len(PdfReader(self._file()).pages), 1)
        return 1

    def is_over(self, limit: ImageLimit) -> bool:
        if self.kind != "image" or not self.is_inline:
            return False
        if len(self.encoded) > limit.encoded_bytes:
            return True
        from PIL import Image

        try:
            return max(Image.open(self._file()).size) > limit.side
        except Image.DecompressionBombError:
            return True
        except (OSError, ValueError):  # The provider may be able to read it.
            return False

    def scaled_to(self, limit: ImageLimit) -> Scaled | None:
        """None if the image cannot be read. The same image always gives the same bytes, so the cache holds."""
        from PIL import Image, ImageOps

        with contextlib.suppress(OSError, ValueError, Image.DecompressionBombError):
            original = Image.open(self._file())
            image = ImageOps.exif_transpose(original)
            before = image.size
            file_format = "JPEG" if original.format in ("JPEG", "MPO") else "PNG"
            encoded = self.encoded
            while True:
                share = min((limit.encoded_bytes / len(encoded)) ** 0.5 * _SHRINK_MARGIN, 1)
                side = min(int(max(image.size) * share), limit.side)
                image.thumbnail((side, side))
                image.save(saved := io.BytesIO(), file_format)
                encoded = base64.b64encode(saved.getvalue()).decode()
                if len(encoded) <= limit.encoded_bytes:
                    block = {"type": "image", "base64": encoded, "mime_type": f"image/{file_format.lower()}"}
                    return Scaled(Media(block, block), before, image.size)
        return None

    def _file(self) -> io.BytesIO:
        return io.BytesIO(base64.b64decode(self.encoded))
