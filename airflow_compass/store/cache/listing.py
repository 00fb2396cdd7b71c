"""The files in one model's folder of the cache, by their kind."""

from dataclasses import dataclass, field

from airflow_compass.store.cache.entries import JOURNAL_SUFFIX, SEGMENT_SUFFIX
from airflow_compass.store.cache.format1 import Format1File, is_format1
from airflow_compass.store.cache.journals import journal_name
from airflow_compass.store.location import Location


@dataclass
class Listing:
    """The size of each file, by its name. Files of a later format are left out, and so are never touched."""

    segments: dict[str, int] = field(default_factory=dict)
    journals: dict[str, int] = field(default_factory=dict)
    """The latest upload of each."""
    earlier_uploads: list[str] = field(default_factory=list)
    format1: list[Format1File] = field(default_factory=list)

    @classmethod
    def of(cls, folder: Location) -> "Listing":
        listing = cls()
        latest_uploads: dict[str, str] = {}
        for name, size in sorted(folder.sizes().items(), key=lambda file: -file[1]):
            # Where we may not delete a file, we empty it.
            if not size:
                continue
            if name.endswith(SEGMENT_SUFFIX):
                listing.segments[name] = size
            elif name.endswith(JOURNAL_SUFFIX):
                if latest_uploads.setdefault(journal_name(name), name) == name:
                    listing.journals[name] = size
                else:
                    listing.earlier_uploads.append(name)
            elif is_format1(name):
                listing.format1.append(Format1File(folder / name, size))
        return listing

    @property
    def is_empty(self) -> bool:
        return not (self.segments or self.journals or self.format1)
