"""The temporary folder. Its faults must not pass for a file that the store lacks, which would be paid for again."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from airflow_compass.errors import UnavailableError


def no_scratch(error: OSError) -> UnavailableError:
    """Return the error that users see when the temporary folder fails."""
    return UnavailableError(
        f"Cannot keep a temporary file in {tempfile.tempdir or 'any folder'}: {error.strerror}. "
        "Free some space there, or set TMPDIR to a folder that can be written."
    )


@contextlib.contextmanager
def scratch_file() -> Iterator[Path]:
    """Yield a path for a temporary file, which is deleted at the end."""
    try:
        folder = tempfile.TemporaryDirectory()
    except OSError as error:
        raise no_scratch(error) from None
    with folder:
        yield Path(folder.name, "copy")
