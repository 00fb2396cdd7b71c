"""A shard passes through the stages as a stream, and comes out whole."""

import asyncio
import contextlib
import gc
import gzip
import itertools
import random
import tempfile
import threading

import pytest

from airflow_compass.backends.api.calls import Calls
from airflow_compass.backends.api.dispatch import Dispatcher
from airflow_compass.backends.api.loop import BackgroundLoop
from airflow_compass.backends.meter import Meter
from airflow_compass.errors import UnavailableError
from airflow_compass.records import Preamble, Reply, Request, Sample, SampleName
from airflow_compass.spec import ModelSpec
from airflow_compass.store import Location, disk_collections, packs
from airflow_compass.store.cache import ReplyCache
from tests.support.servers import completion


@pytest.fixture
def loop():
    with contextlib.closing(BackgroundLoop()) as loop:
        yield loop


def test_an_api_shard_holds_only_the_samples_in_flight(project, scripted):
    def held():
        return sum(type(own) in (Request, Reply, Sample) for own in gc.get_objects())

    def respond(call):
        if next(arrivals) == 300:
            counts.append(held())
        return completion("1")

    gc.collect()
    arrivals, counts = itertools.count(), [held()]
    project.run(models=[scripted(respond).model(concurrency=4)], datasets=[project.sums(600)])
    before, halfway = counts
    assert 0 < halfway - before < 30


def test_a_request_that_cannot_be_made_costs_none_of_those_in_flight(loop):
    async def call(job):
        await asyncio.sleep(0.01)
        return Reply(text=str(job.request.name.position))

    def requests():
        for position in range(3):
            yield Request(SampleName("d", None, position, 0), Preamble(), [])
        raise OSError("the store is gone")

    heard, spec = [], ModelSpec(name="m", backend="b", model="m", concurrency=8)
    with Calls(loop, call) as calls, pytest.raises(OSError, match="the store is gone"):
        heard.extend(reply.text for _, reply in Dispatcher(calls, "m", spec, Meter(spec)).run(requests()))
    assert sorted(heard) == ["0", "1", "2"]


def test_a_caller_that_stays_away_does_not_hold_up_the_open_calls(loop):
    first_taken, second_ended = threading.Event(), threading.Event()

    async def call(job):
        if job == "second":
            await asyncio.to_thread(first_taken.wait)
            second_ended.set()
        return job

    with Calls(loop, call) as calls:
        calls.start("first")
        calls.start("second")
        assert calls.next_ended(30) == ("first", "first")
        first_taken.set()
        assert second_ended.wait(30)
        assert calls.next_ended(30) == ("second", "second")


def test_calls_that_are_left_are_cancelled(loop):
    cancelled = threading.Event()

    async def call(job):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    with Calls(loop, call) as calls:
        calls.start("endless")
        assert calls.next_ended(0.05) is None
    assert cancelled.wait(30)


def test_a_disk_list_reads_back_between_appends_and_after_it_outgrows_memory():
    chance, items, expected = random.Random(0), disk_collections.DiskList(), []
    for _ in range(300):
        expected.append(chance.randbytes(chance.choice([0, 1, 100, 20_000])))
        assert items.append(expected[-1]) == len(expected) - 1
        position = chance.randrange(len(expected))
        assert items[position] == expected[position]
    assert list(items) == expected


@pytest.fixture
def packed(tmp_path):
    """Lines both far shorter and far longer than what is read at once."""
    chance, file = random.Random(0), Location.of(str(tmp_path / "pack.jsonl.gz"))
    lines = [chance.randbytes(chance.choice([0, 5, 40_000])).hex().encode() for _ in range(30)]
    packs.write_pack(file, {"of": "x"}, lines)
    return file, lines


def test_a_pack_is_plain_gzip_and_stays_as_it_was_read(packed):
    file, lines = packed
    assert gzip.decompress(file.read()).split(b"\n")[1:] == [*lines, b""]
    pack = packs.Pack(file)
    packs.write_pack(file, {"of": "y"}, [b"other"])
    assert (pack.header["of"], len(pack), list(pack), list(pack)) == ("x", 30, lines, lines)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-1],
        lambda content: content[: len(content) // 2],
        lambda content: content + b"\0",
        lambda content: content[:-5000] + bytes([content[-5000] ^ 1]) + content[-4999:],
    ],
)
def test_damage_anywhere_in_a_pack_is_found_before_a_line_is_given(packed, damage):
    file, _ = packed
    file.write(damage(file.read()))
    with pytest.raises(packs.DamagedError, match=r"pack\.jsonl\.gz is damaged"):
        packs.Pack(file)


@pytest.mark.parametrize("remote", [False, True])
def test_a_missing_temporary_folder_is_no_cache_miss(tmp_path, monkeypatch, remote):
    cache = ReplyCache(Location.of(f"memory:/{tmp_path}" if remote else tmp_path), "fingerprint")
    with cache.saving("m") as save:
        save("d", "key", Reply(text="paid for"))
    monkeypatch.setattr(disk_collections, "_BYTES_IN_MEMORY", 2**19 if remote else 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(UnavailableError, match=r"gone: No such file.*set TMPDIR"):
        cache.get("key")


def test_a_temporary_disk_that_fills_up_costs_no_reply(project, scripted, monkeypatch):
    def respond(call):
        full.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "r+b"))  # noqa: PTH123, SIM115
        return completion("1" * 100_000)

    server, datasets = scripted(lambda call: respond(call) if filling else completion("1")), [project.sums(10)]
    with monkeypatch.context() as full:
        filling = True
        result = project.run(models=[server.model(concurrency=1)], datasets=datasets)
    assert (result.status, "No space left on device. Free some space" in result.err) == (1, True)
    filling, paid = False, len(server.calls)
    assert project.run(models=[server.model()], datasets=datasets).status == 0
    assert 1 < paid < len(server.calls) == 10
