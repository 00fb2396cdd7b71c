"""Each operation of the store, while a real S3 server is cut off and a real disk is full or read-only."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_compass.errors import InputError, StoreError
from airflow_compass.store import Location, outages, packs
from airflow_compass.store.failures import classify
from tests.faults.store_proxy import OUTAGES, refusal

pytestmark = pytest.mark.slow

PATIENCE = "COMPASS_STORE_PATIENCE"


def write_in_pieces(file, content=b"new"):
    with file.writing() as stream:
        stream.write(content)


OPERATIONS = {
    "exists": Location.exists,
    "has_content": Location.has_content,
    "size": Location.size,
    "version": lambda file: bool(file.version()),
    "names": lambda file: file.parent.names(),
    "sizes": lambda file: file.parent.sizes(),
    "find": lambda file: file.parent.find(),
    "read": Location.read,
    "read_range": lambda file: file.read_range(1, 3),
    "chunks": lambda file: list(file.chunks(2)),
    "write": lambda file: file.write(b"old"),
    "writing": lambda file: write_in_pieces(file, b"old"),
    "remove": lambda file: (file.parent / "other").remove(),
    "remove_file": lambda file: (file.parent / "other").remove_file(),
}


@pytest.fixture
def file(bucket, monkeypatch):
    file = Location.of(bucket) / "file"
    file.write(b"old")
    return file


def sdk_error(**attributes):
    return type("HttpError", (Exception,), attributes)("No.")


def warnings(caplog):
    assert not any(record.exc_info for record in caplog.records)
    return [record.getMessage() for record in caplog.records if record.levelname == "WARNING"]


@pytest.mark.parametrize("mode", ["reset", "503"])
def test_all_threads_wait_for_the_store_with_one_line_at_each_end(file, proxy, caplog, mode):
    expected = [operation(file) for operation in OPERATIONS.values()]
    proxy.mode = OUTAGES[mode]
    with ThreadPoolExecutor(len(OPERATIONS)) as threads:
        futures = [threads.submit(operation, file) for operation in OPERATIONS.values()]
        while not warnings(caplog) and not any(future.done() for future in futures):
            time.sleep(0.01)
        proxy.mode = "up"
        assert [future.result() for future in futures] == expected
    began, ended = warnings(caplog)
    assert began.startswith(f"The store is down ({file.parent}")
    assert ended.startswith("The store is back")


@pytest.mark.parametrize("mode", ["refused", "503"])
def test_after_patience_each_operation_has_one_try_and_none_says_absent(file, proxy, monkeypatch, mode):
    monkeypatch.setenv(PATIENCE, "0.2")
    if mode == "refused":
        proxy.close()
    else:
        proxy.mode = OUTAGES[mode]
    with pytest.raises(StoreError, match=f"is down: cannot use {file} .* set {PATIENCE}"):
        file.read()
    monkeypatch.setenv(PATIENCE, "600")
    for operation in OPERATIONS.values():
        before = proxy.requests
        with pytest.raises(StoreError) as caught:
            operation(file)
        assert caught.value.retryable
        assert proxy.requests - before <= 1


def test_one_success_brings_patience_back(file, proxy, monkeypatch):
    monkeypatch.setenv(PATIENCE, "0")
    proxy.mode = "reset"
    with pytest.raises(StoreError):
        file.write(b"new")
    monkeypatch.setenv(PATIENCE, "60")
    proxy.mode = "up"
    file.write(b"new")
    proxy.mode = "reset"
    threading.Timer(0.1, setattr, (proxy, "mode", "up")).start()
    assert file.read() == b"new"


def test_a_store_that_hangs_is_noticed_also_by_a_large_upload_and_then_not_tried_at_once(bucket, proxy, monkeypatch):
    monkeypatch.setenv(PATIENCE, "1")
    monkeypatch.setattr("airflow_compass.store.location._SLOWEST_BYTES_PER_SECOND", 2**30)
    file = Location.of(bucket) / "file"
    assert not file.exists()
    proxy.mode = "hang"
    with ThreadPoolExecutor() as threads:
        futures = [
            threads.submit(file.read),
            threads.submit(file.parent.names),
            threads.submit(file.write, bytes(2**24)),
        ]
        assert [type(future.exception()) for future in futures] == [StoreError] * 3
    before = proxy.requests
    with pytest.raises(StoreError, match="is down"):
        file.exists()
    assert proxy.requests == before


def test_a_store_that_has_never_answered_is_not_waited_for(bucket, proxy, monkeypatch):
    monkeypatch.setattr(outages, "_SHORT_PATIENCE_SECONDS", 0.1)
    proxy.close()
    with pytest.raises(StoreError, match=f"Cannot reach {bucket}: .* AWS_ENDPOINT_URL"):
        Location.of(bucket).names()


@pytest.mark.parametrize(("status", "code"), [(403, "QuotaExceeded"), (507, "XMinioStorageFull")])
def test_a_buckets_quota_is_waited_for(file, proxy, monkeypatch, status, code):
    monkeypatch.setenv(PATIENCE, "0.1")
    proxy.mode = refusal(status, code)
    with pytest.raises(StoreError, match="is full") as caught:
        file.write(b"new")
    assert caught.value.retryable


@pytest.mark.parametrize("name", ["names", "read", "exists", "write", "writing"])
@pytest.mark.parametrize("mistake", ["bucket", "key"])
def test_a_refusal_is_final(bucket, proxy, monkeypatch, mistake, name):
    if mistake == "key":
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    else:
        # The server would create a missing bucket for its admin.
        proxy.mode = refusal(404, "NoSuchBucket")
    with pytest.raises(StoreError, match=f"Cannot use {bucket}.* credentials") as caught:
        OPERATIONS[name](Location.of(bucket) / "file")
    assert not caught.value.retryable
    assert proxy.requests <= 2


def test_what_a_run_can_do_without_does_not_wait(file, proxy, caplog):
    proxy.mode, before = OUTAGES["503"], proxy.requests
    with outages.impatient(), pytest.raises(StoreError, match="is down"):
        file.write(b"new")
    assert (proxy.requests - before, warnings(caplog)) == (2, [])


@pytest.mark.parametrize(
    ("error", "failure"),
    [
        (sdk_error(code=503), "down"),
        (sdk_error(code=401), "refused"),
        (OSError("Forbidden: b/evals/o"), "refused"),
        (sdk_error(status_code=500), "down"),
        (sdk_error(status_code=403), "refused"),
        (sdk_error(), "down"),
        (FileNotFoundError(2, "No such container"), "refused"),
    ],
)
def test_errors_in_the_shapes_of_gcsfs_and_adlfs_are_told_apart(error, failure):
    assert classify(error, is_local=False) == failure


@pytest.mark.parametrize("text", ["2m", "-1", "nan"])
def test_patience_must_be_seconds(monkeypatch, text):
    monkeypatch.setenv(PATIENCE, text)
    with pytest.raises(InputError, match=f"{PATIENCE} is '{text}'"):
        Location.of("s3://evals/work")


def test_a_pack_that_meets_a_full_disk_goes_on_where_it_stopped(disk, caplog):
    lines = [os.urandom(2**14).hex().encode() for _ in range(40)]

    def filling_the_disk():
        yield from lines[:20]
        disk.fill()
        threading.Timer(0.3, disk.make_room).start()
        yield from lines[20:]

    file = Location.of(disk.path) / "folder/pack"
    packs.write_pack(file, {}, filling_the_disk())
    assert list(packs.Pack(file)) == lines
    assert [message.split(" (")[0][:17] for message in warnings(caplog)] == ["The store is full", "The store is back"]


@pytest.mark.parametrize("write", [Location.write, write_in_pieces])
def test_a_disk_that_stays_full_keeps_the_old_file_and_is_waited_for_once(disk, monkeypatch, write):
    monkeypatch.setenv(PATIENCE, "0.1")
    file = Location.of(disk.path) / "work/file"
    file.write(b"old")
    disk.fill()
    for _ in range(2):
        with pytest.raises(StoreError, match=rf"is full: cannot use {file} \(No space left on device\). Make room"):
            write(file, b"new")
        # A full disk still answers reads, which must not start the wait anew.
        assert (file.read(), file.parent.names()) == (b"old", ["file"])
        monkeypatch.setenv(PATIENCE, "600")


@pytest.mark.parametrize("write", [Location.write, write_in_pieces])
def test_a_read_only_disk_and_a_file_in_a_folders_place_are_final(disk, write):
    file = Location.of(disk.path) / "file"
    file.write(b"old")
    for place in (file / "child", file / "folder/child"):
        with pytest.raises(StoreError, match="A file stands where") as caught:
            write(place, b"new")
        assert (caught.value.retryable, place.exists()) == (False, False)
    disk.set_read_only(True)
    with pytest.raises(StoreError, match="Read-only file system") as caught:
        write(file, b"new")
    assert (caught.value.retryable, file.remove_file(), file.read()) == (False, False, b"old")
