"""Decoding a request's images for a local model."""

import io
from collections.abc import Sequence
from typing import Any

from airflow_compass.records import Request


def load_images(request: Request, names: Sequence[str]) -> list[Any]:
    """Return the named images as upright RGB images of Pillow.

    Raises:
        OSError: If one of them is damaged.
    """
    from PIL import Image, ImageOps

    images = []
    for name in names:
        try:
            image = Image.open(io.BytesIO(request.read_image(name)))
            upright = ImageOps.exif_transpose(image).convert("RGBA")
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise OSError(f"The image {name} cannot be decoded: {error}") from None
        # A plain conversion would turn a transparent background black, and hide black lines.
        background = Image.new("RGBA", upright.size, "white")
        images.append(Image.alpha_composite(background, upright).convert("RGB"))
    return images
