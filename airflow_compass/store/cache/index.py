"""Finding a key among the files of one model's cache, while others write and merge them."""

from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from airflow_compass.store.cache.entries import Entry
from airflow_compass.store.cache.format1 import Format1Index
from airflow_compass.store.cache.journals import JournalReader, journal_name, writer_of
from airflow_compass.store.cache.listing import Listing
from airflow_compass.store.cache.segments import Segment, covered_by, key_code
from airflow_compass.store.location import Location

_READERS = 16
_MOST_LISTINGS = 10


class CacheIndex:
    """What the folder held at the last `refresh`.

    A file is removed only after another has taken over its entries. So if one turns out to be gone, a new listing
    shows where they are.
    """

    def __init__(self, folder: Location) -> None:
        self.own_writer: str | None = None
        """The writer whose files need not be read, since its user has those replies."""
        self._folder = folder
        self._segments: dict[str, Segment] = {}
        self._journals: dict[str, JournalReader] = {}
        self._format1 = Format1Index()

    @property
    def is_empty(self) -> bool:
        return not (self._segments or self._journals or self._format1.files)

    @property
    def has_unindexed_files(self) -> bool:
        """Whether it had to open files of format 1, of which no segment has a copy yet."""
        return bool(self._format1.files)

    def find(self, key: str) -> list[Entry]:
        """Return each entry with this key."""
        entries = self._find_in_segments(key) if self._segments else []
        for journal in self._journals.values():
            entries += journal.find(key)
        if self._format1.files:
            entries += self._format1.find(key)
        return entries

    def refresh(self) -> None:
        """Take in what has been written since the last time."""
        missed_writers = None
        for _ in range(_MOST_LISTINGS):
            listing = Listing.of(self._folder)
            with ThreadPoolExecutor(_READERS) as pool:
                has_all_segments = self._open_segments(listing, pool)
                # Among many busy writers, some upload has always been replaced. So only those are tried again.
                missed_writers = self._follow_journals(listing, pool, missed_writers)
            if has_all_segments and not missed_writers:
                break
        covered = covered_by(self._segments.values())
        self._format1.add(file for file in listing.format1 if file.version not in covered)

    def _find_in_segments(self, key: str) -> list[Entry]:
        code = key_code(key)
        for _ in range(_MOST_LISTINGS):
            try:
                return [entry for segment in self._segments.values() for entry in segment.find(key, code)]
            except FileNotFoundError:
                self.refresh()
        return []

    def _open_segments(self, listing: Listing, pool: ThreadPoolExecutor) -> bool:
        """Returns False if any was gone."""

        def open_segment(name: str) -> Segment | None:
            try:
                return Segment(self._folder / name, listing.segments[name])
            except FileNotFoundError:
                return None

        names = [name for name in listing.segments if writer_of(name) != self.own_writer]
        known = {
            name: segment for name, segment in self._segments.items() if segment.size == listing.segments.get(name)
        }
        new = [segment for segment in pool.map(open_segment, set(names) - known.keys()) if segment]
        self._segments = known | {segment.file.name: segment for segment in new}
        return self._segments.keys() >= set(names)

    def _follow_journals(self, listing: Listing, pool: ThreadPoolExecutor, writers: Collection[str] | None) -> set[str]:
        """Read on in the journals of these writers, or of all. Returns the writers of those that were gone."""
        latest = {journal_name(name): name for name in listing.journals if writer_of(name) != self.own_writer}
        self._journals = {
            journal: self._journals.get(journal) or JournalReader(self._folder / name)
            for journal, name in latest.items()
        }

        def is_gone(name: str) -> bool:
            try:
                self._journals[journal_name(name)].read_on(self._folder / name, listing.journals[name])
            except FileNotFoundError:
                return True
            return False

        grown = [name for journal, name in latest.items() if listing.journals[name] > self._journals[journal].size]
        wanted = [name for name in grown if writers is None or writer_of(name) in writers]
        return {writer_of(name) for name, gone in zip(wanted, pool.map(is_gone, wanted), strict=True) if gone}
