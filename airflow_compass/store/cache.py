"""Replies by content: a folder of immutable segments for each fingerprint. Losing one only causes misses."""

import contextlib
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from functools import cached_property

from pydantic import ValidationError

from airflow_compass.records import Reply
from airflow_compass.store import packs
from airflow_compass.store.cache_index import CacheIndex
from airflow_compass.store.disk_collections import DiskDict
from airflow_compass.store.journal import Journal, open_journal, write_segment
from airflow_compass.store.location import Location


class ReplyCache:
    """The replies of the model with one fingerprint, by their request's key."""

    def __init__(self, root: Location, fingerprint: str) -> None:
        self._folder = root / "replies" / fingerprint

    def is_empty(self) -> bool:
        return not self._folder.names()

    def get(self, key: str) -> Reply | None:
        """Return the reply with this key, or None. The first call takes stock of the files that are there."""
        for line in self._index.lines(key):
            try:
                return packs.record_of(Reply, line)
            except ValidationError:
                continue
        return None

    @cached_property
    def _index(self) -> CacheIndex:
        return CacheIndex(self._folder)

    @contextlib.contextmanager
    def saving(self, model: str) -> Iterator[Callable[[str, str, Reply], None]]:
        """Yield `save(dataset, key, reply)`, which stores each key once.

        The names of the model and the dataset only label the files, for whoever trims the cache.
        """
        created = datetime.now(UTC).isoformat(timespec="seconds")
        journals: dict[str, tuple[Journal, DiskDict[str]]] = {}

        def header(dataset: str) -> dict[str, str]:
            return {"model": model, "dataset": dataset, "created": created}

        def save(dataset: str, key: str, reply: Reply) -> None:
            if any(key in entries for _, entries in journals.values()):
                return
            if dataset not in journals:
                journals[dataset] = open_journal(self._folder, header(dataset)), DiskDict()
                sealing.callback(seal, dataset)
            journal, entries = journals[dataset]
            line = packs.line_of(reply)
            journal.add(key, line)
            entries[key] = line

        def seal(dataset: str) -> None:
            journal, entries = journals[dataset]
            journal.close()
            write_segment(self._folder, header(dataset), entries)
            for file in journal.files:
                file.remove()

        with contextlib.ExitStack() as sealing:
            yield save
