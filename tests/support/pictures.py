"""Image files for tests."""

import io
import random

from PIL import Image

RED, WHITE = (255, 0, 0), (255, 255, 255)


def encoded(image, kind="png", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def decoded(data):
    return Image.open(io.BytesIO(data))


def page(width, height):
    """White, with a red last row."""
    image = Image.new("RGB", (width, height), WHITE)
    image.paste(RED, (0, height - 1, width, height))
    return image


def noise(width, height):
    return Image.frombytes("RGB", (width, height), random.Random(0).randbytes(3 * width * height))
