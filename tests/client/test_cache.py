"""The reply cache, while others write to it."""

from airflow_compass.records import Reply
from airflow_compass.store import Location, ReplyCache, packs


def open_cache(folder):
    return ReplyCache(Location.of(str(folder)), "fingerprint")


def fill(folder, keys):
    with open_cache(folder).saving("model") as save:
        for key in keys:
            save("dataset", key, Reply(text=f"reply to {key}"))


def test_each_key_finds_its_own_reply_among_many_files(tmp_path):
    keys = [f"key {number}" for number in range(3000)]
    for start in range(10):
        fill(tmp_path, keys[start::10])
    cache = open_cache(tmp_path)
    assert [cache.get(key).text for key in keys] == [f"reply to {key}" for key in keys]
    assert cache.get("another key") is None


def test_a_reply_is_found_while_its_writer_is_at_work_and_after_it_ends(tmp_path):
    cache = open_cache(tmp_path)
    with open_cache(tmp_path).saving("model") as save:
        save("dataset", "first", Reply(text="1"))
        save("dataset", "second", Reply(text="2"))
        assert cache.get("first").text == "1"
    assert cache.get("second").text == "2"


def test_a_reply_that_two_datasets_share_is_stored_once(tmp_path):
    with open_cache(tmp_path).saving("model") as save:
        for dataset in ("first", "first", "second"):
            save(dataset, "key", Reply(text="1"))
    [segment] = (tmp_path / "replies/fingerprint").iterdir()
    assert len(packs.Pack(Location.of(str(segment)))) == 1


def test_a_damaged_file_costs_only_its_own_replies(tmp_path):
    fill(tmp_path, ["lost"])
    [damaged] = tmp_path.rglob("*.gz")
    damaged.write_bytes(damaged.read_bytes()[:-4])
    fill(tmp_path, ["intact"])
    cache = open_cache(tmp_path)
    assert (cache.get("lost"), cache.get("intact").text) == (None, "reply to intact")
