"""Images for models. The type is told by the bytes, as servers tell it."""

import re
from binascii import b2a_base64

from .messages import Image

MAX_IMAGE_BYTES = 10 << 20
_SIGNATURES = {
    "png": rb"\x89PNG\r\n",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8[79]a",
    "webp": rb"RIFF.{4}WEBP",
}


def image_of(data: bytes) -> Image | None:
    """None for anything but PNG, JPEG, GIF and WebP. Raises ValueError for one too large."""
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, data, re.DOTALL):
            if len(data) > MAX_IMAGE_BYTES:
                raise ValueError(
                    f"is an image of over {MAX_IMAGE_BYTES >> 20} MB. Scale it down first"
                )
            return Image(f"image/{kind}", b2a_base64(data, newline=False).decode())
    return None
