"""One model's part of the cache."""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Collection, Iterator

from pydantic import ValidationError

from airflow_compass.errors import StoreError, UnavailableError
from airflow_compass.records import Reply
from airflow_compass.store import packs
from airflow_compass.store.cache.claims import Claims, withdraw_claims
from airflow_compass.store.cache.compaction import compact
from airflow_compass.store.cache.entries import Entry, Owner, parse_line
from airflow_compass.store.cache.index import CacheIndex
from airflow_compass.store.cache.listing import Listing
from airflow_compass.store.cache.segments import write_segment
from airflow_compass.store.cache.spool import abandoned_spools
from airflow_compass.store.cache.writer import CacheWriter
from airflow_compass.store.disk_collections import DiskList
from airflow_compass.store.location import Location
from airflow_compass.store.outages import impatient

_JOURNALS_BETWEEN_MERGES = 8
# A process that was told to stop leaves the rest in the spool.
_SECONDS_TO_STOP = 5.0


class ReplyCache:
    """The replies of the model with one fingerprint, by their request's key.

    Any number of processes may read, write and merge its files at once.

    Attributes:
        folder: Where its replies lie.
        claims_folder: Where its writers say what they are working on.
        refreshes: How often it has taken stock of the store's files.
    """

    def __init__(self, root: Location, fingerprint: str) -> None:
        self.folder = root / "replies" / fingerprint
        self.claims_folder = root / "claims" / fingerprint
        self._index = CacheIndex(self.folder)
        self.refreshes = 0
        self._created = int(time.time())
        self._saved: dict[str, Owner] = {}
        self._new_uses = DiskList()
        self._session: _Session | None = None

    # Reading

    def is_empty(self) -> bool:
        """Whether it has no files. After a lookup, that is as of the last look at the store."""
        if self.refreshes:
            return self._index.is_empty
        self.recover()
        return Listing.of(self.folder).is_empty

    def get(self, key: str, owner: Owner | None = None) -> Reply | None:
        """Return the reply with this key, or None. The first call takes stock of the files that are there.

        Args:
            key: The request's key.
            owner: Who wants it. A new owner is stored at once while replies are being saved, and else by `tidy`.
        """
        if not self.refreshes:
            self.refresh()
        entries = self._index.find(key)
        if not entries:
            return None
        # If a reply was bought twice, all runs take the same one, however the files have been merged.
        for entry in sorted(entries, key=lambda entry: (entry.created, entry.reply)):
            if reply := _reply_of(entry):
                if owner and all(other.owner != owner for other in entries):
                    self._add_use(key, owner)
                return reply
        return None

    def refresh(self) -> None:
        """Take in the replies that others have stored since the last look."""
        self.recover()
        self._index.refresh()
        self.refreshes += 1

    # Writing

    @contextlib.contextmanager
    def saving(self, model: str) -> Iterator[Callable[[str, str, Reply], None]]:
        """Yield `save(dataset, key, reply)`, which stores each key once.

        Once `writer` has been called, it neither waits for the store nor fails.

        Args:
            model: With the dataset's name, the owner of the replies.

        Raises:
            StoreError: At the end, if any reply could not be stored.
        """

        def save(dataset: str, key: str, reply: Reply) -> None:
            owner = Owner(model, dataset)
            if key in self._saved:
                self.note_use(key, owner)
                return
            self.writer().add(Entry(key, owner, self._created, packs.line_of(reply)))
            self._saved[key] = owner

        session = self._session = _Session(self)
        self._index.own_writer = session.claims.writer
        try:
            yield save
        except BaseException as error:
            # The store may be what failed. A second error from it must not hide the first.
            with contextlib.suppress(StoreError):
                session.close(None if isinstance(error, Exception) else _SECONDS_TO_STOP)
            raise
        else:
            session.close()
        finally:
            self._session = self._index.own_writer = None
        if session.writer:
            self._compact()

    def writer(self) -> CacheWriter:
        """Return the writer of the `saving` block. The first call proves that the cache takes a write."""
        assert self._session
        return self._session.open_writer()

    def claim(self, keys: Collection[str]) -> set[str]:
        """Claim keys inside a `saving` block, and take in what others have stored. Returns those that others have."""
        assert self._session
        self.writer()
        self.recover()
        contested = self._session.claims.take(keys)
        # Only now: a reply is stored before its claim is given up, so each key is either claimed or found.
        self._index.refresh()
        self.refreshes += 1
        return contested

    @property
    def claims(self) -> Claims:
        """The claims of the `saving` block."""
        assert self._session
        return self._session.claims

    def note_use(self, key: str, owner: Owner) -> None:
        """Note that a reply which was saved here has been of use to this owner."""
        if self._saved.get(key, owner) != owner:
            self._add_use(key, owner)

    def _add_use(self, key: str, owner: Owner) -> None:
        use = Entry(key, owner, self._created)
        if self._session and self._session.writer:
            self._session.writer.add(use)
        else:
            self._new_uses.append(use.line())

    def check_writable(self) -> None:
        """Raise a `StoreError` unless the cache takes a write now."""
        for folder in (self.folder, self.claims_folder):
            probe = folder / f".{uuid.uuid4().hex}.tmp"
            with impatient():
                probe.write(b"\n")
            probe.remove_file()

    # Upkeep

    def recover(self) -> None:
        """Store the replies that writers on this machine have left in the spool, and end those writers' claims."""
        # A cache that takes no write is still read. The spool then stays for later.
        with contextlib.suppress(StoreError), impatient():
            for writer, spool in abandoned_spools(self.folder):
                if entries := list(filter(None, map(parse_line, spool))):
                    write_segment(self.folder, entries)
                withdraw_claims(self.claims_folder, writer)

    def tidy(self) -> None:
        """Store the new owners of replies, and index the files of format 1. A cache that refuses is left as it is."""
        uses, self._new_uses = self._new_uses, DiskList()
        if uses:
            with contextlib.suppress(StoreError), impatient():
                write_segment(self.folder, filter(None, map(parse_line, uses)))
        if uses or self._index.has_unindexed_files:
            self._compact()

    def _compact(self) -> None:
        with contextlib.closing(Claims(self.claims_folder, uuid.uuid4().hex)) as claims:
            _try_to_compact(self.folder, claims)


class _Session:
    """What one `saving` block has open. It touches the store only once a writer is needed."""

    def __init__(self, cache: ReplyCache) -> None:
        self.claims = Claims(cache.claims_folder, uuid.uuid4().hex)
        self.writer: CacheWriter | None = None
        self._folder = cache.folder
        self._merging: threading.Thread | None = None

    def open_writer(self) -> CacheWriter:
        if self.writer is None:
            self.writer = CacheWriter(self._folder, self.claims, self._on_sealed)
        return self.writer

    def close(self, most_seconds: float | None = None) -> None:
        with contextlib.closing(self.claims):
            if self.writer:
                self.writer.close(most_seconds)
            if self._merging:
                self._merging.join(most_seconds)

    def _on_sealed(self, count: int) -> None:
        if count % _JOURNALS_BETWEEN_MERGES == 0 and not (self._merging and self._merging.is_alive()):
            arguments = (self._folder, self.claims)
            self._merging = threading.Thread(target=_try_to_compact, args=arguments, name="compass-merge", daemon=True)
            self._merging.start()


def _try_to_compact(folder: Location, claims: Claims) -> None:
    # It only saves time, and the next shard to end tries again.
    with contextlib.suppress(StoreError, UnavailableError, FileNotFoundError), impatient():
        compact(folder, claims)


def _reply_of(entry: Entry) -> Reply | None:
    if not entry.reply:
        return None
    try:
        return packs.record_of(Reply, entry.reply)
    except ValidationError:
        return None
