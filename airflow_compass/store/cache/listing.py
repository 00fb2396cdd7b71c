"""The files in one model's folder of the cache, by their kind."""

from dataclasses import dataclass, field

from airflow_compass.store.cache.entries import JOURNAL_SUFFIX, SEGMENT_SUFFIX
from airflow_compass.store.cache.format1 import is_format1
from airflow_compass.store.location import Location


@dataclass
class Listing:
    """The size of each file, by its name. Files of a later format are left out, and so are never touched."""

    segments: dict[str, int] = field(default_factory=dict)
    journals: dict[str, int] = field(default_factory=dict)
    format1: dict[str, int] = field(default_factory=dict)

    @classmethod
    def of(cls, folder: Location) -> "Listing":
        listing = cls()
        for name, size in folder.sizes().items():
            # Where we may not delete a file, we empty it.
            if not size:
                continue
            if name.endswith(SEGMENT_SUFFIX):
                listing.segments[name] = size
            elif name.endswith(JOURNAL_SUFFIX):
                listing.journals[name] = size
            elif is_format1(name):
                listing.format1[name] = size
        return listing

    @property
    def is_empty(self) -> bool:
        return not (self.segments or self.journals or self.format1)
