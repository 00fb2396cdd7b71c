"""Stopping the DLC jobs of a launcher that has died. Its guard runs this module, with a line of input for each job."""

import contextlib
import json
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

from airflow_compass.errors import CompassError
from airflow_compass.runners.dlc_client import DlcClient
from airflow_compass.runners.dlc_settings import Account, DlcSettings
from airflow_compass.runners.guard import run_at_death
from airflow_compass.runners.secrets import discard_seal
from airflow_compass.store import Location

_CLIENT_SETTINGS = {"workspace_id", "worker_image", "region", "endpoint"}


def stop_at_death(settings: DlcSettings, account: Account, name: str, job_file: Location) -> Callable[[], None]:
    """Have the jobs of this name stopped if this process dies. Returns the function that takes that back."""
    order = {
        "settings": settings.model_dump(include=_CLIENT_SETTINGS),
        "account": asdict(account),
        "name": name,
        "job_file": str(job_file),
    }
    return run_at_death([sys.executable, "-P", "-m", __name__], json.dumps(order))


def main() -> None:
    orders = [json.loads(line) for line in sys.stdin]
    clients = [DlcClient(DlcSettings(**order["settings"]), Account(**order["account"])) for order in orders]
    with ThreadPoolExecutor() as threads:
        list(threads.map(DlcClient.stop_by_name, clients, [order["name"] for order in orders]))
    for order in orders:
        # The store's credentials may have died with the launcher.
        with contextlib.suppress(CompassError, OSError):
            discard_seal(Location.of(order["job_file"]))


if __name__ == "__main__":
    try:
        main()
    except CompassError as error:
        sys.exit(f"compass: {error}")
