"""Replies by content: a folder of immutable segments for each fingerprint. Losing one only causes misses."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator, Set
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

from pydantic import ValidationError

from airflow_compass.errors import InputError
from airflow_compass.records import Reply
from airflow_compass.store import packs
from airflow_compass.store.disk_collections import DiskDict
from airflow_compass.store.journal import LOG_SUFFIX, Journal, open_journal, read_appended, write_segment
from airflow_compass.store.location import Location

log = logging.getLogger(__name__)

_READERS = 16


class ReplyCache:
    def __init__(self, root: Location, fingerprint: str) -> None:
        self._folder = root / "replies" / fingerprint

    def is_empty(self) -> bool:
        return not self._folder.names()

    def lookup(self, keys: Iterable[str]) -> Iterator[tuple[str, Reply]]:
        """Each key that has a reply, once."""
        wanted = set(keys)
        seen: set[str] = set()
        # Listed twice: a writer that finishes meanwhile replaces its journal with a new segment.
        for _ in range(2):
            names = [name for name in self._folder.names() if name not in seen] if wanted else []
            seen.update(names)
            for key, line in self._entries(names, wanted):
                if key in wanted and (reply := _valid(line)):
                    wanted.remove(key)
                    yield key, reply

    def _entries(self, names: Iterable[str], keys: Set[str]) -> Iterator[tuple[str, bytes]]:
        files = (self._folder / name for name in names)
        if self._folder.is_local:
            for file in files:
                yield from _read(file, keys)
            return
        # The caller changes its set meanwhile.
        fixed = frozenset(keys)
        with ThreadPoolExecutor(_READERS) as pool:
            for fetched in pool.map(lambda file: DiskDict(_read(file, fixed)), files):
                yield from fetched.items()

    @contextlib.contextmanager
    def saving(self, model: str) -> Iterator[Callable[[str, str, Reply], None]]:
        """Yield `save(dataset, key, reply)`. The names only label the files, for whoever trims the cache."""
        created = datetime.now(UTC).isoformat(timespec="seconds")
        journals: dict[str, tuple[Journal, DiskDict[str]]] = {}

        def header(dataset: str) -> dict[str, str]:
            return {"model": model, "dataset": dataset, "created": created}

        def save(dataset: str, key: str, reply: Reply) -> None:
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


def _read(file: Location, keys: Set[str]) -> Iterator[tuple[str, bytes]]:
    entries: Iterable[tuple[str, bytes]] = ()
    try:
        if file.name.endswith(LOG_SUFFIX):
            entries = read_appended(file)
        elif file.name.endswith(packs.SUFFIX) and not keys.isdisjoint(packs.read_header(file).get("keys", ())):
            pack = packs.Pack(file)
            if len(pack.header["keys"]) != len(pack):
                raise ValueError
            entries = zip(pack.header["keys"], pack, strict=True)
        yield from (entry for entry in entries if entry[0] in keys)
    except FileNotFoundError:
        pass
    except (packs.DamagedError, InputError, ValueError):
        log.warning("Skipping the unreadable cache file %s; its replies will be asked for again.", file)


def _valid(line: bytes) -> Reply | None:
    try:
        return Reply.model_validate_json(line)
    except ValidationError:
        return None
