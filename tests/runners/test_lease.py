"""When a remote worker takes its launcher for gone."""

import threading

import pytest

from airflow_compass.runners import lease as leases
from airflow_compass.store import Location
from tests.support.project import wait_until


class Deferral(BaseException):
    pass


@pytest.fixture
def file(tmp_path):
    return tmp_path / "job.json.lease"


@pytest.fixture
def lease(tmp_path, monkeypatch):
    """A lease that has expired as soon as it is written, as it would seem to a worker whose clock is ahead."""
    monkeypatch.setattr(leases, "RENEWAL_SECONDS", 0.02)
    monkeypatch.setattr(leases, "LEASE_SECONDS", -1)
    return leases.Lease(Location.of(str(tmp_path / "job.json")))


def hold_briefly(lease, file, *, expects_retry=False):
    with lease.held(expects_retry=expects_retry):
        wait_until(file.exists)
    wait_until(lambda: all(thread.name != "compass-lease" for thread in threading.enumerate()))


@pytest.mark.parametrize("expects_retry", [False, True])
def test_a_job_waits_only_for_a_retry_that_may_come(lease, file, expects_retry):
    hold_briefly(lease, file, expects_retry=expects_retry)
    assert lease.is_abandoned() is not expects_retry


def test_a_lease_that_is_renewed_counts_whatever_the_clocks_say(lease, file, monkeypatch):
    monkeypatch.setattr(leases, "RENEWAL_SECONDS", 10)
    hold_briefly(lease, file)
    renewal = threading.Timer(0.1, hold_briefly, [lease, file])
    renewal.start()
    assert not lease.is_abandoned()
    renewal.join()


def test_a_deferred_job_is_never_abandoned(lease, file):
    hold_briefly(lease, file)
    with pytest.raises(Deferral), lease.held(expects_retry=False, deferrals=(Deferral,)):
        raise Deferral
    assert not lease.is_abandoned()


def test_a_lease_that_cannot_be_read_says_nothing(lease, file):
    assert not lease.is_abandoned()
    file.write_text('{"expi')
    assert not lease.is_abandoned()
