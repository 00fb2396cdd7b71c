"""A shard's samples are streamed through memory and temporary files, and none is lost on the way."""

import asyncio
import contextlib
import gc
import gzip
import itertools
import random
import tempfile
import threading

import pytest

from airflow_compass.backends.api.calls import ConcurrentCalls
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
    request_numbers = itertools.count()
    counts_halfway = []

    def count_live_records():
        return sum(type(instance) in (Request, Reply, Sample) for instance in gc.get_objects())

    def respond(call):
        if next(request_numbers) == 300:
            counts_halfway.append(count_live_records())
        return completion("1")

    gc.collect()
    count_before = count_live_records()
    project.run(models=[scripted(respond).model(concurrency=4)], datasets=[project.sums(600)])
    [count_halfway] = counts_halfway
    assert 0 < count_halfway - count_before < 30


def test_replies_in_flight_still_arrive_when_the_next_request_cannot_be_made(loop):
    async def call(pending):
        await asyncio.sleep(0.01)
        return Reply(text=str(pending.request.name.position))

    def requests():
        for position in range(3):
            yield Request(SampleName("d", None, position, 0), Preamble(), [])
        raise OSError("the store is gone")

    texts = []
    spec = ModelSpec(name="m", backend="b", model="m", concurrency=8)
    with ConcurrentCalls(loop, call) as calls, pytest.raises(OSError, match="the store is gone"):
        texts.extend(reply.text for _, reply in Dispatcher(calls, "m", spec, Meter(spec)).run(requests()))
    assert sorted(texts) == ["0", "1", "2"]


def test_a_busy_caller_does_not_hold_up_the_open_calls(loop):
    first_taken = threading.Event()
    second_ended = threading.Event()

    async def call(name):
        if name == "second":
            await asyncio.to_thread(first_taken.wait)
            second_ended.set()
        return name

    with ConcurrentCalls(loop, call) as calls:
        calls.start("first")
        calls.start("second")
        assert calls.next_ended(30) == ("first", "first")
        first_taken.set()
        assert second_ended.wait(30)
        assert calls.next_ended(30) == ("second", "second")


def test_unfinished_calls_are_cancelled_on_exit(loop):
    cancelled = threading.Event()

    async def call(name):
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    with ConcurrentCalls(loop, call) as calls:
        calls.start("endless")
        assert calls.next_ended(0.05) is None
    assert cancelled.wait(30)


def test_a_disk_list_reads_back_between_appends_and_after_it_outgrows_memory():
    rng = random.Random(0)
    items = disk_collections.DiskList()
    expected = []
    for _ in range(300):
        expected.append(rng.randbytes(rng.choice([0, 1, 100, 20_000])))
        assert items.append(expected[-1]) == len(expected) - 1
        position = rng.randrange(len(expected))
        assert items[position] == expected[position]
    assert list(items) == expected


@pytest.fixture
def packed(tmp_path):
    """A pack's file and its lines, which are both far shorter and far longer than what is read at once."""
    rng = random.Random(0)
    file = Location.of(str(tmp_path / "pack.jsonl.gz"))
    lines = [rng.randbytes(rng.choice([0, 5, 40_000])).hex().encode() for _ in range(30)]
    packs.write_pack(file, {"of": "x"}, lines)
    return file, lines


def test_a_pack_is_plain_gzip_and_an_open_one_ignores_a_rewrite(packed):
    file, lines = packed
    assert gzip.decompress(file.read()).split(b"\n")[1:] == [*lines, b""]
    pack = packs.Pack(file)
    packs.write_pack(file, {"of": "y"}, [b"other"])
    assert (pack.header["of"], len(pack)) == ("x", 30)
    assert list(pack) == lines
    assert list(pack) == lines, "A pack can be read twice."


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda content: b"", id="empty"),
        pytest.param(lambda content: content[:-1], id="last byte lost"),
        pytest.param(lambda content: content[: len(content) // 2], id="second half lost"),
        pytest.param(lambda content: content + b"\0", id="byte added"),
        pytest.param(lambda content: content[:-5000] + bytes([content[-5000] ^ 1]) + content[-4999:], id="bit flipped"),
    ],
)
def test_damage_anywhere_in_a_pack_is_found_when_it_is_opened(packed, damage):
    file, _ = packed
    file.write(damage(file.read()))
    with pytest.raises(packs.DamagedError, match=r"pack\.jsonl\.gz is damaged"):
        packs.Pack(file)


@pytest.mark.parametrize("remote", [False, True])
def test_a_missing_temporary_folder_is_no_cache_miss(tmp_path, monkeypatch, remote):
    cache = ReplyCache(Location.of(f"memory:/{tmp_path}" if remote else tmp_path), "fingerprint")
    with cache.saving("m") as save:
        save("d", "key", Reply(text="paid for"))
    monkeypatch.setattr(disk_collections, "_BYTES_IN_MEMORY", 1)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(UnavailableError, match=r"gone: No such file.*set TMPDIR"):
        cache.get("key")


def test_a_temporary_disk_that_fills_up_costs_no_reply(project, scripted, monkeypatch):
    def fill_the_disk(call):
        while_full.setattr(tempfile, "TemporaryFile", lambda **_: open("/dev/full", "r+b"))  # noqa: PTH123, SIM115
        return completion("1" * 100_000)

    disk_is_full = True
    server = scripted(lambda call: fill_the_disk(call) if disk_is_full else completion("1"))
    datasets = [project.sums(10)]
    with monkeypatch.context() as while_full:
        result = project.run(models=[server.model(concurrency=1)], datasets=datasets)
    assert result.status == 1
    assert "No space left on device. Free some space" in result.err
    paid_in_first_run = len(server.calls)

    disk_is_full = False
    assert project.run(models=[server.model()], datasets=datasets).status == 0
    assert 1 < paid_in_first_run < len(server.calls) == 10
