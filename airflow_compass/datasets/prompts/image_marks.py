"""Puts a row's images into its messages: where the prompt names their column, or else before the user's first words."""

import itertools
import re
from collections.abc import Sequence

from airflow_compass.datasets.files.images import ImageLoader
from airflow_compass.datasets.rows import Row
from airflow_compass.records import IMAGE_MARK, Message


def image_slot(column: str) -> str:
    """Return the text that stands for a column's images while the prompt is filled in."""
    return f"\0{column}\0"


def place_images(messages: list[Message], row: Row, columns: Sequence[str], loader: ImageLoader) -> None:
    """Change the messages so that each image of the columns has a mark in the text and a placeholder in `images`."""
    images_by_slot = {image_slot(column): loader.register(row.peek(column), row) for column in columns}
    missing_slots = [slot for slot in images_by_slot if not any(slot in message["content"] for message in messages)]
    first_user = next((message for message in messages if message["role"] == "user"), messages[-1])
    first_user["content"] = "".join(missing_slots) + first_user["content"]
    for message in messages:
        message["content"], images = _replace_slots(message, images_by_slot)
        if not images:
            continue
        if message["role"] != "user":
            raise row.error(f"the prompt puts an image into the {message['role']}'s message. Move it to the user's.")
        message["images"] = images


def _replace_slots(message: Message, images_by_slot: dict[str, list[str]]) -> tuple[str, list[str]]:
    """Return the message's text with marks in place of slots, and all its images in the order of their marks."""
    earlier_images = iter(message.get("images", ()))
    images: list[str] = []

    def marks_for(match: re.Match[str]) -> str:
        # A mark that has no image was part of a cell's text, and is dropped.
        is_mark = match[0] == IMAGE_MARK
        images_here = list(itertools.islice(earlier_images, 1)) if is_mark else images_by_slot[match[0]]
        images.extend(images_here)
        return IMAGE_MARK * len(images_here)

    slot_or_mark = "|".join([*map(re.escape, images_by_slot), IMAGE_MARK])
    return re.sub(slot_or_mark, marks_for, message["content"]), images
