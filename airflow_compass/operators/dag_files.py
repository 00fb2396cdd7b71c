"""The folder from which a DAG's relative paths start, also where the DAG is packed in a zip file."""

import contextlib
import tempfile
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING

from airflow_compass.digest import file_sha256
from airflow_compass.settings import airflow_home

if TYPE_CHECKING:
    from airflow_compass.spec import Spec


def dag_folder(fileloc: str) -> Path:
    """Return the folder of a DAG file.

    A zip file is first unpacked to a folder that is named by its content, so it has the same path on each worker.
    """
    archive = _enclosing_archive(fileloc)
    if archive is None:
        return Path(fileloc).parent
    unpacked = _unpacked_folder(archive)
    if not unpacked.exists():
        unpacked.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=unpacked.parent) as scratch, zipfile.ZipFile(archive) as packed:
            draft = Path(scratch, "files")
            packed.extractall(draft)
            # Another task may have got there first.
            with contextlib.suppress(OSError):
                draft.rename(unpacked)
    return unpacked / Path(fileloc).parent.relative_to(archive)


def with_outputs_beside_the_archive(spec: "Spec", fileloc: str) -> "Spec":
    """Make a zipped DAG's relative output folders start where the archive lies, since runs must outlast its version."""
    archive = _enclosing_archive(fileloc)
    if archive is None:
        return spec
    unpacked = _unpacked_folder(archive)

    def relocate(location: str | None) -> str | None:
        if location and Path(location).is_relative_to(unpacked):
            return str(archive.parent / Path(location).relative_to(unpacked))
        return location

    return spec.model_copy(
        update={
            "work_dir": relocate(spec.work_dir),
            "cache_dir": relocate(spec.cache_dir),
            "outputs": spec.outputs.model_copy(update={"station": relocate(spec.outputs.station)}),
            "gates": [gate.anchored(lambda run: relocate(run) or run) for gate in spec.gates],
        }
    )


def _enclosing_archive(fileloc: str) -> Path | None:
    return next((parent for parent in Path(fileloc).parents if parent.is_file()), None)


def _unpacked_folder(archive: Path) -> Path:
    return airflow_home() / "compass_dags" / file_sha256(archive)[:32]
