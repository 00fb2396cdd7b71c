"""Long lists of stored records, for a reader that needs only a few. Checking them all would take most of its time."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from airflow_compass.records import Record
from airflow_compass.store import packs
from airflow_compass.store.location import Location

Stored = TypeVar("Stored", bound=Record)


@dataclass(frozen=True)
class LazyRecords(Generic[Stored]):
    """Parsed JSON objects, each of which is validated as a record only when it is iterated over."""

    record_type: type[Stored]
    file: Location
    stored: Sequence[dict[str, Any]] = ()

    def __len__(self) -> int:
        return len(self.stored)

    def __iter__(self) -> Iterator[Stored]:
        for fields in self.stored:
            with packs.decoding(self.file):
                record = self.record_type.model_validate(fields)
            yield record

    def part(self, start: int, most: int) -> list[Stored]:
        """Return up to `most` records from position `start` on."""
        return list(self._of(self.stored[start : start + most]))

    def by(self, field: str) -> "dict[Any, LazyRecords[Stored]]":
        """Group the records by the value of one field."""
        groups = defaultdict(list)
        for fields in self.stored:
            groups[fields.get(field)].append(fields)
        return {value: self._of(group) for value, group in groups.items()}

    def sorted_by(self, field: str, key: Callable[[Any], Any]) -> "LazyRecords[Stored]":
        """Sort the records by `key` of one field's value."""
        return self._of(sorted(self.stored, key=lambda fields: key(fields.get(field))))

    def _of(self, stored: Sequence[dict[str, Any]]) -> "LazyRecords[Stored]":
        return LazyRecords(self.record_type, self.file, stored)
