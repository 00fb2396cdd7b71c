"""Telling the other writers of a cache which keys this one is working on.

A claim is advice, and no result depends on it. Each writer lists its claims in its own file, which a thread renews.
A file that is not renewed lapses, so a writer that has died holds up nobody for long.
"""

import contextlib
import json
import threading
import time
from collections import Counter
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor

from airflow_compass.errors import StoreError
from airflow_compass.store.cache.entries import CACHE_FORMAT
from airflow_compass.store.location import Location
from airflow_compass.store.outages import impatient

RENEWAL_SECONDS = 2.0
LAPSE_SECONDS = 20.0
_SUFFIX = ".json"
_READERS = 16


def withdraw_claims(folder: Location, writer: str) -> None:
    """Remove a writer's claims."""
    (folder / f"{writer}{_SUFFIX}").withdraw_file()


class Claims:
    """One writer's claims, and what it last saw of the others'. Its file also tells that the writer is alive.

    Attributes:
        writer: Its id.
        other_writers: The ids of those that were alive at the last look.
        others_keys: What they had claimed.
    """

    def __init__(self, folder: Location, writer: str) -> None:
        self.other_writers: set[str] = set()
        self.others_keys: set[str] = set()
        self._folder, self.writer = folder, writer
        self._keys: Counter[str] = Counter()
        self._keys_lock, self._file_lock = threading.Lock(), threading.Lock()
        self._first_seen: dict[str, tuple[float, float]] = {}
        """For each other writer, the time that its file states, and when we first saw that by our own clock."""
        self._closing = threading.Event()
        self._renewer: threading.Thread | None = None

    def take(self, keys: Collection[str]) -> set[str]:
        """Claim keys, each as often as it is given. Returns those that another writer has, which are not claimed.

        Not every object store can create a file exclusively. So each writer publishes its claims and then reads the
        others', and of two at once at least one sees the other.
        """
        with self._keys_lock:
            self._keys.update(keys)
        self.publish()
        self.look()
        contested = self.others_keys.intersection(keys)
        if contested:
            for key in keys:
                if key in contested:
                    self.release(key)
            self.publish()
        return contested

    def release(self, key: str) -> None:
        """Give up one claim on a key. The others learn it at the next renewal."""
        with self._keys_lock:
            self._keys[key] -= 1
            if self._keys[key] <= 0:
                del self._keys[key]

    def publish(self) -> None:
        """Write the claims now, and from then on every few seconds."""
        with self._file_lock:
            with self._keys_lock:
                keys = list(self._keys)
            content = json.dumps({"format": CACHE_FORMAT, "renewed": time.time(), "keys": keys})
            (self._folder / f"{self.writer}{_SUFFIX}").write(content.encode(), durable=False)
            if self._renewer is None:
                self._renewer = threading.Thread(target=self._renew, name="compass-claims", daemon=True)
                self._renewer.start()

    def look(self) -> None:
        """Read the others' claims, and remove those that have lapsed."""
        files = [name for name, size in self._folder.sizes().items() if size and name.endswith(_SUFFIX)]
        writers = [name.removesuffix(_SUFFIX) for name in files if name != f"{self.writer}{_SUFFIX}"]
        with ThreadPoolExecutor(_READERS) as pool:
            claims = dict(zip(writers, pool.map(self._claims_of, writers), strict=True))
        self.other_writers = {writer for writer, keys in claims.items() if keys is not None}
        self.others_keys = {key for keys in claims.values() for key in keys or ()}

    def close(self) -> None:
        if self._renewer:
            self._closing.set()
            self._renewer.join()
            # They lapse by themselves.
            with contextlib.suppress(StoreError), impatient():
                withdraw_claims(self._folder, self.writer)

    def _claims_of(self, writer: str) -> list[str] | None:
        try:
            stored = json.loads((self._folder / f"{writer}{_SUFFIX}").read())
            keys, renewed = list(stored["keys"]), float(stored["renewed"])
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            keys, renewed = [], 0.0
        if writer not in self._first_seen or self._first_seen[writer][0] != renewed:
            self._first_seen[writer] = renewed, time.monotonic()
        # The second holds where the writer's clock is ahead of ours.
        if time.time() - renewed > LAPSE_SECONDS or time.monotonic() - self._first_seen[writer][1] > LAPSE_SECONDS:
            with contextlib.suppress(StoreError), impatient():
                withdraw_claims(self._folder, writer)
            return None
        return keys

    def _renew(self) -> None:
        while not self._closing.wait(RENEWAL_SECONDS):
            with contextlib.suppress(StoreError), impatient():
                self.publish()
