"""One line of the cache: a reply with its key, its owner and a checksum."""

import json
import zlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

CACHE_FORMAT = 2
SEGMENT_SUFFIX = f".v{CACHE_FORMAT}.gz"
JOURNAL_SUFFIX = f".v{CACHE_FORMAT}.journal"


class Owner(NamedTuple):
    """The names under which a reply was asked for. They are no part of its identity, and serve only for pruning."""

    model: str
    dataset: str


class Entry(NamedTuple):
    """A reply as its first owner stored it. An entry without a reply is a *use*: it adds a further owner."""

    key: str
    owner: Owner
    created: int
    """In seconds since 1970."""
    reply: bytes = b""

    def line(self) -> bytes:
        """Return the checksum and the fields, between tabs. JSON holds no tab and no line break."""
        fields = b"%s\t%s\t%d\t%s" % (self.key.encode(), _owner_json(self.owner), self.created, self.reply)
        return b"%08x\t%s\n" % (zlib.crc32(fields), fields)


def parse_line(line: bytes) -> Entry | None:
    """Return a line's entry, or None if the line is damaged."""
    checksum, _, fields = line.removesuffix(b"\n").partition(b"\t")
    if not fields or checksum != b"%08x" % zlib.crc32(fields):
        return None
    try:
        key, owner, created, reply = fields.split(b"\t", 3)
        return Entry(key.decode(), _parse_owner(owner), int(created), reply)
    except ValueError:
        return None


@dataclass
class Totals:
    """What one owner has in one file."""

    replies: int = 0
    uses: int = 0
    length: int = 0
    """The bytes of the replies, before compression."""
    oldest: int = 2**63

    def add(self, entry: Entry) -> None:
        if entry.reply:
            self.replies += 1
        else:
            self.uses += 1
        self.length += len(entry.reply)
        self.oldest = min(self.oldest, entry.created)


def totals_by_owner(entries: Iterable[Entry]) -> dict[Owner, Totals]:
    """Add up the entries of each owner."""
    totals: dict[Owner, Totals] = defaultdict(Totals)
    for entry in entries:
        totals[entry.owner].add(entry)
    return dict(totals)


@lru_cache(maxsize=1024)
def _owner_json(owner: Owner) -> bytes:
    return json.dumps(owner).encode()


@lru_cache(maxsize=1024)
def _parse_owner(text: bytes) -> Owner:
    return Owner(*json.loads(text))
