"""VLMEvalKit's tables, in which a row may borrow another's image, or repeat its question with the options rotated."""

from collections.abc import Sequence

from airflow_compass.datasets.rows import Row

ROTATIONS_COLUMN = "rotations of the options"
"""A column that `merge_rotations` adds. It lists the other rows that ask the same question."""

# The rotations of question 7 have the indexes 1000007, 2000007 and so on.
_ROTATION_STEP = 1_000_000
_MAX_INDEX_LENGTH = 64


def is_vlmevalkit(rows: Sequence[Row]) -> bool:
    columns = rows[0].values.keys()
    return {"index", "question"} <= columns and ("image" in columns or "image_path" in columns)


def merge_rotations(rows: Sequence[Row]) -> list[Row]:
    """Return one row for each question, with any borrowed image filled in."""
    groups: dict[object, list[Row]] = {}
    for row in _fill_borrowed_images(rows):
        groups.setdefault(_question_key(row), []).append(row)
    if any(len({row.text("question") for row in group}) > 1 for group in groups.values()):
        # The indexes only happen to look like those of rotations.
        return [row for group in groups.values() for row in group]
    return [
        first.with_values(**{ROTATIONS_COLUMN: rotations}) if rotations else first
        for first, *rotations in groups.values()
    ]


def _fill_borrowed_images(rows: Sequence[Row]) -> list[Row]:
    """Where a row's image is the index of another row, put that row's image in its place."""
    images_by_index = {row.text("index"): row.values.get("image") for row in rows}
    filled = []
    for row in rows:
        image = row.values.get("image")
        if isinstance(image, str | int) and len(str(image)) <= _MAX_INDEX_LENGTH and str(image) in images_by_index:
            row = row.with_values(image=images_by_index[str(image)])
        filled.append(row)
    return filled


def _question_key(row: Row) -> object:
    """Return a value that the rotations of one question share."""
    if "g_index" in row.values:
        return row.text("g_index")
    index = row.text("index")
    if index.isdecimal() and "A" in row.values:
        return int(index) % _ROTATION_STEP
    return id(row)
