import uuid

import pytest

from airflow_compass.store import outages
from tests.faults.disks import private_disk
from tests.faults.store_proxy import StoreProxy, wait_for_overwrites
from tests.support.cluster import s3_server


@pytest.fixture(scope="package")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as settings:
        wait_for_overwrites(settings)
        yield settings


@pytest.fixture
def new_process(monkeypatch, tmp_path):
    """The store meets this test as it would a new process on a new machine."""
    monkeypatch.setattr(outages, "_outages", {})
    monkeypatch.setattr(outages, "_stores_that_answered", set())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "home"))


@pytest.fixture
def proxy(s3, new_process, monkeypatch):
    """The proxy through which the environment's credentials reach the real S3 server."""
    import s3fs

    with StoreProxy(s3["AWS_ENDPOINT_URL"]) as proxy:
        for name, value in (s3 | {"AWS_ENDPOINT_URL": proxy.url}).items():
            monkeypatch.setenv(name, value)
        # fsspec would hand out an earlier test's connection.
        s3fs.S3FileSystem.clear_instance_cache()
        yield proxy
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def bucket(proxy):
    return f"s3://evals/{uuid.uuid4().hex}"


@pytest.fixture
def disk(tmp_path, new_process):
    with private_disk(tmp_path / "disk") as disk:
        yield disk
