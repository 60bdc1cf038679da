"""Filters for grey images. Each works in the memory that the front end filled, and hands that back."""

from collections.abc import Callable

import numpy
from numpy.typing import NDArray

import ringlane

Image = NDArray[numpy.uint8]


class BadImageError(ValueError):
    code = "BAD_IMAGE"


def invert(image: Image) -> None:
    numpy.invert(image, out=image)


def blur(image: Image) -> None:
    """Each pixel becomes the mean of the nine around it."""
    height, width = image.shape
    padded = numpy.pad(image, 1, mode="edge").astype(numpy.uint16)
    image[:] = sum(padded[y : y + height, x : x + width] for y in range(3) for x in range(3)) // 9


def handler_of(change: Callable[[Image], None]) -> Callable[[memoryview, ringlane.Context], memoryview]:
    def handler(data: memoryview, context: ringlane.Context) -> memoryview:
        width = context.meta["width"]
        if not (data and width.isdecimal() and int(width) > 0 and len(data) % int(width) == 0):
            raise BadImageError(f"{len(data)} bytes are no whole rows of width {width!r}")
        change(numpy.frombuffer(data, numpy.uint8).reshape(-1, int(width)))
        return data

    return handler


def setup(runtime: ringlane.Runtime, worker: ringlane.Worker) -> None:
    for change in (invert, blur):
        runtime.handle(change.__name__, handler_of(change), borrow=True)
