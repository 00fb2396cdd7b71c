"""The name of the file or folder that is named after a model or a dataset."""

from airflow_compass.digest import digest

_MAX_BYTES = 255
_KEPT_BYTES = 180
_DIGEST_DIGITS = 16


def file_name(name: str, suffix: str = "") -> str:
    """Return the name and the suffix, with the name shortened if a file system would refuse them as too long.

    A shortened name ends in "~" and a digest of the whole. No name in a spec holds a "~", so none takes another's file.
    It also stands for the slash in the name of an Inspect task.
    """
    name = name.replace("/", "~")
    if len((name + suffix).encode()) <= _MAX_BYTES:
        return name + suffix
    start = name.encode()[:_KEPT_BYTES].decode(errors="ignore")
    return f"{start}~{digest(name)[:_DIGEST_DIGITS]}{suffix}"
