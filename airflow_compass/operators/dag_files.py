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
    """An archive is unpacked to a folder that is named by its content, so it has the same path on each worker."""
    archive = _archive_of(fileloc)
    if archive is None:
        return Path(fileloc).parent
    unpacked = _unpacked(archive)
    if not unpacked.exists():
        unpacked.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=unpacked.parent) as scratch, zipfile.ZipFile(archive) as packed:
            packed.extractall(draft := Path(scratch, "files"))
            # Another task may have got there first.
            with contextlib.suppress(OSError):
                draft.rename(unpacked)
    return unpacked / Path(fileloc).parent.relative_to(archive)


def with_outputs_beside_the_archive(spec: "Spec", fileloc: str) -> "Spec":
    """Runs must outlast a version of the DAG, so relative folders for them start where the archive lies."""
    archive = _archive_of(fileloc)
    if archive is None:
        return spec
    unpacked = _unpacked(archive)

    def moved(location: str | None) -> str | None:
        if location and Path(location).is_relative_to(unpacked):
            return str(archive.parent / Path(location).relative_to(unpacked))
        return location

    return spec.model_copy(
        update={
            "work_dir": moved(spec.work_dir),
            "cache_dir": moved(spec.cache_dir),
            "outputs": spec.outputs.model_copy(update={"station": moved(spec.outputs.station)}),
            "gates": [gate.anchored(lambda run: moved(run) or run) for gate in spec.gates],
        }
    )


def _archive_of(fileloc: str) -> Path | None:
    return next((parent for parent in Path(fileloc).parents if parent.is_file()), None)


def _unpacked(archive: Path) -> Path:
    return airflow_home() / "compass_dags" / file_sha256(archive)[:32]
