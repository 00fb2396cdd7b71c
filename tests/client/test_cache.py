"""The reply cache's files, while others write, merge and damage them."""

import json
import random
import threading
import time
import uuid
from collections import Counter

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from airflow_compass.records import Reply
from airflow_compass.store import Location, ReplyCache, packs
from airflow_compass.store.cache import claims, compaction, pruning, ranges, segments, writer
from airflow_compass.store.cache.entries import Entry, Owner


@pytest.fixture(autouse=True)
def spool_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))
    return tmp_path / "home/airflow-compass/spool"


@pytest.fixture(params=["disk", "object store"])
def root(request, tmp_path):
    return Location.of(tmp_path / "cache" if request.param == "disk" else f"memory://{uuid.uuid4().hex}")


@pytest.fixture
def small_parts(monkeypatch):
    """Make a few replies fill several blocks, pages, extents and journals."""
    monkeypatch.setattr(segments, "_BLOCK_BYTES", 400)
    monkeypatch.setattr(segments, "_CODES_PER_PAGE", 7)
    monkeypatch.setattr(ranges, "_EXTENT_BYTES", 300)
    monkeypatch.setattr(writer, "_APPENDED_BYTES", 2000)
    monkeypatch.setattr(writer, "_UPLOADED_BYTES", 2000)
    monkeypatch.setattr(compaction, "_SMALL_BYTES", 1000)
    monkeypatch.setattr(compaction, "_CLAIMED_FROM_BYTES", 5000)


def open_cache(root):
    return ReplyCache(root, "fingerprint")


def keys_of(count, prefix="key"):
    return [f"{prefix} {number}" for number in range(count)]


def fill(root, keys):
    with open_cache(root).saving("model") as save:
        for key in keys:
            save("dataset", key, Reply(text=f"reply to {key}"))


def found(cache, keys):
    """The keys that the cache has a reply for. Each must be its own."""
    replies = {key: reply for key in keys if (reply := cache.get(key))}
    assert [reply.text for reply in replies.values()] == [f"reply to {key}" for key in replies]
    return list(replies)


def files(root):
    folder = open_cache(root).folder
    return [folder / name for name, size in sorted(folder.sizes().items()) if size]


def fill_as_format1(root, keys, *, as_journal=False):
    header = {"model": "model", "dataset": "dataset", "created": "2026-01-02T03:04:05+00:00"}
    lines = [packs.line_of(Reply(prompt="the prompt", text=f"reply to {key}")) for key in keys]
    name = open_cache(root).folder / uuid.uuid4().hex
    if as_journal:
        rows = [json.dumps({"format": 1, **header}).encode()]
        rows += [b"%s %s" % (key.encode(), line) for key, line in zip(keys, lines, strict=True)]
        Location.of(f"{name}.journal").write(b"\n".join(rows) + b"\n")
    else:
        packs.write_pack(Location.of(f"{name}.jsonl.gz"), {**header, "keys": keys}, lines)


@pytest.fixture
def store_requests(monkeypatch):
    """Counts the listings, the reads and the bytes read of the object store."""
    counts = Counter()

    def counting(name):
        original = getattr(MemoryFileSystem, name)

        def call(*arguments, **options):
            result = original(*arguments, **options)
            counts["requests"] += 1
            counts["bytes"] += len(result) if isinstance(result, bytes) else 0
            return result

        monkeypatch.setattr(MemoryFileSystem, name, call)

    for name in ("ls", "cat_file", "get_file"):
        counting(name)
    return counts


@pytest.mark.usefixtures("small_parts")
def test_each_key_finds_its_own_reply_and_the_files_stay_few(root):
    keys = keys_of(1500)
    for start in range(50):
        fill(root, keys[start::50])
    assert found(open_cache(root), [*keys, "another key"]) == keys
    assert len(files(root)) <= 6


@pytest.mark.usefixtures("small_parts")
def test_a_reply_is_found_while_its_writer_is_at_work_and_after_it_ends(root):
    keys, reader, cache = keys_of(300), open_cache(root), open_cache(root)
    with cache.saving("model") as save:
        for count in range(30, 301, 30):
            for key in keys[count - 30 : count]:
                save("dataset", key, Reply(text=f"reply to {key}"))
            cache.writer().wait_until_saved()
            reader.refresh()
            assert found(reader, keys) == keys[:count]
    assert found(reader, keys) == keys
    assert [file.name for file in files(root) if "journal" in file.name] == []


@pytest.mark.usefixtures("small_parts")
def test_readers_miss_nothing_while_others_write_and_merge(root):
    stored, missed = [], []

    def write(prefix):
        for batch in range(15):
            keys = keys_of(12, f"{prefix} {batch}")
            fill(root, keys)
            stored.extend(keys)

    writers = [threading.Thread(target=write, args=[prefix]) for prefix in "abc"]
    for thread in writers:
        thread.start()
    while any(thread.is_alive() for thread in writers):
        keys = list(stored)
        missed += set(keys) - set(found(open_cache(root), keys))
    assert missed == []
    assert len(found(open_cache(root), stored)) == 3 * 15 * 12


def test_a_reader_follows_a_file_that_is_merged_away_before_its_blocks_are_read(root, small_parts):
    first = keys_of(15)
    fill(root, first)
    reader, before = open_cache(root), files(root)
    assert reader.get("another key") is None
    fill(root, keys_of(15, "later"))
    assert not set(before) & set(files(root))
    assert found(reader, first) == first


def test_a_lookup_costs_by_what_it_asks_for(store_requests):
    def cost(shards):
        root = Location.of(f"memory://{uuid.uuid4().hex}")
        for shard in range(shards):
            with open_cache(root).saving("model") as save:
                for key in keys_of(10, shard):
                    save("dataset", key, Reply(text=random.Random(key).randbytes(6000).hex()))
        store_requests.clear()
        cache = open_cache(root)
        assert [cache.get(key) is not None for key in keys_of(20, 3)] == [True] * 10 + [False] * 10
        return dict(store_requests), sum(file.size() for file in files(root))

    few, _ = cost(10)
    many, size = cost(100)
    assert many["requests"] <= few["requests"] + 4
    assert many["bytes"] < 0.6 * size


def test_where_nothing_may_be_deleted_merged_files_are_emptied(root, monkeypatch):
    monkeypatch.setattr(Location, "remove_file", lambda _: False)
    keys = keys_of(40)
    fill(root, keys[:10])
    reader = open_cache(root)
    reader.refresh()
    for start in (10, 20, 30):
        fill(root, keys[start : start + 10])
    assert len(files(root)) == 1
    assert found(reader, keys[:10]) == keys[:10]
    assert found(open_cache(root), keys) == keys


def test_a_reply_that_was_bought_twice_is_always_the_earlier_one(root):
    folder = open_cache(root).folder
    for created in (30, 10, 20):
        reply = packs.line_of(Reply(text=str(created)))
        segments.write_segment(folder, [Entry("key", Owner("model", "dataset"), created, reply)])
    assert open_cache(root).get("key").text == "10"
    fill(root, ["another key"])
    assert (len(files(root)), open_cache(root).get("key").text) == (1, "10")


# Damage


def each_change(file):
    """Change each byte of the file in turn, once by one bit and once to a digit."""
    content = file.read()
    for position, byte in enumerate(content):
        for changed in {byte ^ 1, ord("7")} - {byte}:
            with open(file.path, "r+b") as damaged:  # noqa: PTH123
                damaged.write(content[:position] + bytes([changed]) + content[position + 1 :])
            yield


def test_any_changed_byte_of_a_segment_costs_at_most_one_block(tmp_path, monkeypatch):
    monkeypatch.setattr(segments, "_BLOCK_BYTES", 100)
    root, keys = Location.of(tmp_path), keys_of(6)
    fill(root, keys)
    [segment] = files(root)
    assert {len(found(open_cache(root), keys)) for _ in each_change(segment)} == {4, 6}


def test_any_changed_byte_of_a_journal_costs_at_most_two_replies(tmp_path):
    root, keys, cache = Location.of(tmp_path), keys_of(4), open_cache(Location.of(tmp_path))
    with cache.saving("model") as save:
        for key in keys:
            save("dataset", key, Reply(text=f"reply to {key}"))
        [journal] = files(root)
        assert {len(found(open_cache(root), keys)) for _ in each_change(journal)} == {2, 3, 4}


def test_a_damaged_file_is_named(root, caplog):
    fill(root, ["lost"])
    [segment] = files(root)
    segment.write(segment.read()[:20])
    fill(root, ["intact"])
    assert found(open_cache(root), ["lost", "intact"]) == ["intact"]
    assert str(segment) in caplog.text


def test_files_of_a_later_format_are_left_alone(root):
    later = [open_cache(root).folder / name for name in ("0123.v3.gz", "0123.1.v3.journal")]
    for file in later:
        file.write(b"from a later release")
    fill(root, ["first"])
    fill(root, ["second"])
    pruning.Pruning(open_cache(root), pruning.Selection(), dry_run=False).run()
    assert set(files(root)) == set(later)


# Format 1


def test_files_of_format_1_stay_as_they_are_and_are_opened_only_once(store_requests):
    root, keys = Location.of(f"memory://{uuid.uuid4().hex}"), [f"key{number}" for number in range(200)]
    for start in range(50):
        fill_as_format1(root, keys[start::50], as_journal=start < 5)
    before = {file: file.read() for file in files(root)}
    cache = open_cache(root)
    assert found(cache, keys) == keys
    cache.tidy()
    fill(root, ["new"])

    store_requests.clear()
    assert found(open_cache(root), keys) == keys
    assert store_requests["requests"] == 2
    assert open_cache(root).get("key7").prompt == "the prompt"
    assert {file: file.read() for file in before} == before
    assert pruning.holdings(open_cache(root))[Owner("model", "dataset")].replies == 201


def test_a_journal_of_format_1_that_grows_after_it_was_indexed_is_read_again(root):
    fill_as_format1(root, ["first"], as_journal=True)
    [journal] = files(root)
    fill(root, ["new"])
    journal.write(journal.read() + b"second %s\n" % packs.line_of(Reply(text="reply to second")))
    assert found(open_cache(root), ["first", "second"]) == ["first", "second"]


def test_no_changed_byte_of_a_pack_of_format_1_gives_another_reply(tmp_path):
    root, keys = Location.of(tmp_path), ["first", "second"]
    fill_as_format1(root, keys)
    [pack] = files(root)
    assert {len(found(open_cache(root), keys)) for _ in each_change(pack)} == {0, 2}


@pytest.mark.parametrize("is_indexed", [False, True])
def test_pruning_a_cache_of_format_1_spares_what_another_model_has_used(root, is_indexed, monkeypatch):
    fill_as_format1(root, ["shared", "own"])
    cache = open_cache(root)
    assert cache.get("shared", Owner("other", "dataset"))
    if not is_indexed:
        monkeypatch.setattr(cache, "_compact", lambda: None)
    cache.tidy()
    pruning.Pruning(open_cache(root), pruning.Selection(model="model"), dry_run=False).run()
    assert found(open_cache(root), ["shared", "own"]) == ["shared"]


# Writers that have died


def leave_claims(root, writer_id, keys, renewed):
    content = json.dumps({"format": 2, "renewed": renewed, "keys": keys})
    (open_cache(root).claims_folder / f"{writer_id}.json").write(content.encode())


def test_two_writers_never_both_get_a_key(root):
    first, second = open_cache(root), open_cache(root)
    with first.saving("model"), second.saving("model"):
        assert first.claim(["a", "b"]) == set()
        assert second.claim(["b", "c"]) == {"b"}
        assert first.claim(["c"]) == {"c"}
    assert open_cache(root).claims_folder.names() == []


@pytest.mark.parametrize("clock_error", [-3600, 0, 3600])
def test_the_claims_of_a_dead_writer_lapse_whatever_its_clock_said(root, monkeypatch, clock_error):
    monkeypatch.setattr(claims, "LAPSE_SECONDS", 0.2)
    leave_claims(root, "dead", ["key"], time.time() + clock_error)
    cache = open_cache(root)
    with cache.saving("model"):
        cache.claim(["key"])
        time.sleep(0.25)
        assert cache.claim(["key"]) == set()
    assert cache.claims_folder.names() == []


def test_only_the_journal_of_a_dead_writer_is_merged(root):
    folder = open_cache(root).folder
    for writer_id in ("alive", "dead"):
        reply = packs.line_of(Reply(text=f"reply to {writer_id}"))
        entry = Entry(writer_id, Owner("model", "dataset"), 0, reply)
        (folder / f"{writer_id}.1.v2.journal").write(b"{}\n" + entry.line() + b"0123\tcut sho")
    leave_claims(root, "alive", [], time.time())
    fill(root, ["new"])
    assert [file.name for file in files(root) if "journal" in file.name] == ["alive.1.v2.journal"]
    assert found(open_cache(root), ["alive", "dead", "new"]) == ["alive", "dead", "new"]


def test_a_writer_that_was_taken_for_dead_starts_its_journal_again(root, monkeypatch):
    cache = open_cache(root)
    with cache.saving("model") as save:
        save("dataset", "before", Reply(text="reply to before"))
        cache.writer().wait_until_saved()
        with monkeypatch.context() as suspended:
            suspended.setattr(claims, "LAPSE_SECONDS", -1)
            fill(root, ["another's"])
        assert [file.name for file in files(root) if "journal" in file.name] == []
        save("dataset", "after", Reply(text="reply to after"))
        cache.writer().wait_until_saved()
        assert found(open_cache(root), ["before", "after"]) == ["before", "after"]


def test_pruning_spares_what_a_running_shard_has_used(root):
    fill(root, ["used", "unused"])
    cache = open_cache(root)
    with cache.saving("other"):
        cache.claim(["used"])
        assert cache.get("used", Owner("other", "dataset"))
        cache.writer().wait_until_saved()
        pruning.Pruning(open_cache(root), pruning.Selection(model="model"), dry_run=False).run()
    assert found(open_cache(root), ["used", "unused"]) == ["used"]


def test_replies_that_the_store_refused_wait_on_disk_for_the_next_try(monkeypatch, spool_dir, caplog):
    root, keys = Location.of(f"memory://{uuid.uuid4().hex}"), keys_of(5)

    def refuse(*_, **__):
        raise PermissionError("Access Denied")

    def buy_while_the_store_fails(outage):
        cache = open_cache(root)
        with cache.saving("model") as save:
            cache.claim(keys)
            for name in ("pipe_file", "put_file", "rm_file"):
                outage.setattr(MemoryFileSystem, name, refuse)
            for key in keys:
                save("dataset", key, Reply(text=f"reply to {key}"))
            cache.writer().catch_up()

    with monkeypatch.context() as outage, pytest.raises(Exception, match="Access Denied"):
        buy_while_the_store_fails(outage)
    assert f"5 replies wait in {spool_dir}" in caplog.text

    cache = open_cache(root)
    assert found(cache, keys) == keys
    assert (list(spool_dir.iterdir()), cache.claims_folder.names()) == ([], [])
