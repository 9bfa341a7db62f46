"""The images of a request, held to the limits before any is decoded."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from fastapi import UploadFile

from few_shot.images.decoding import count_pixels
from few_shot.serve import limits
from few_shot.serve.limits import Refusal


class Upload(NamedTuple):
    name: str  # only ever text: nothing is opened or written by it
    file: Any  # a binary file, or the Path of one in the folder of --pile
    error: str | None = None


async def admit(files: Sequence[UploadFile]) -> list[Upload]:
    if len(files) > limits.MAX_IMAGES:
        raise Refusal(
            413, f"A request holds at most {limits.MAX_IMAGES} images. Send them in several."
        )
    return await asyncio.to_thread(_measured, files)  # A header can be slow to read.


def _measured(files: Sequence[UploadFile]) -> list[Upload]:
    uploads, total = [], 0
    for each in files:
        name = (each.filename or "image")[-limits.MAX_NAME_LENGTH :]
        each.file.filename = name  # type: ignore[attr-defined]  # The decoder's errors give it.
        error = None
        if (pixels := count_pixels(each.file)) > limits.MAX_IMAGE_PIXELS:
            error = f"{name} has more than {limits.MAX_IMAGE_PIXELS:,} pixels. Resize it first."
        elif (total := total + pixels) > limits.MAX_REQUEST_PIXELS:
            raise Refusal(
                413,
                f"A request holds at most {limits.MAX_REQUEST_PIXELS:,} pixels. "
                "Send the images in several.",
            )
        uploads.append(Upload(name, each.file, error))
    return uploads
