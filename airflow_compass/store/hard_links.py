"""Keeping a file once for the runs of a work dir on a disk.

Each run has a hard link of its own, so it can be moved, copied or deleted without regard to the others. No file is
ever changed in place, so a run that replaces its file leaves theirs alone.
"""

import contextlib
import filecmp
import itertools
import os
import uuid
from pathlib import Path

from airflow_compass.store.location import Location

_MAX_RUNS = 200
"""Only the newest runs are searched, so that `plan` does not slow down as a work dir grows."""


def other_runs(run: Location) -> list[Location]:
    """Return the runs whose files this one may link to, newest first. On object storage there are none."""
    if not run.is_local:
        return []
    names = (name for name in reversed(run.parent.names()) if name[:8].isdecimal() and name != run.name)
    return [run.parent / name for name in itertools.islice(names, _MAX_RUNS)]


def link(source: Location, target: Location) -> bool:
    """Make the target another name of the source. Returns False where the file system does not allow that."""
    if not (source.is_local and target.is_local):
        return False
    draft = Path(target.path).with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        draft.parent.mkdir(parents=True, exist_ok=True)
        os.link(source.path, draft)
        draft.replace(target.path)
    except OSError:
        return False
    finally:
        # It is also left if the target was such a name already.
        with contextlib.suppress(OSError):
            draft.unlink()
    return True


def link_if_equal(source: Location, target: Location) -> bool:
    """Replace the target by a link to the source, if both are on a disk and have the same content."""
    try:
        is_equal = source.is_local and filecmp.cmp(source.path, target.path, shallow=False)
    except OSError:
        return False
    return is_equal and link(source, target)


def link_or_copy_folder(source: Location, target: Location) -> None:
    """Give the target folder all of the source's files, in place of any that it has under their names."""
    if not all(link(source / name, target / name) for name in source.find()):
        source.copy_to(target)
