"""Measures airflow-compass beside its peers. docs/performance.md has the method and the current figures."""

import argparse
import shutil
import sys
from functools import partial

from benchmarks import api_model, cache, local_model, overhead, reading
from benchmarks.measuring import HOME, THREADS

BENCHMARKS = {
    **{name: partial(local_model.compare, name) for name in local_model.WORK},
    "api": api_model.beside_peers,
    "api-strain": api_model.under_strain,
    "api-512": api_model.at_512,
    "cache-requests": cache.store_requests,
    "cache-disk": cache.disk_space,
    "start-up": overhead.start_up,
    "growth": overhead.growth,
    "reading": reading.looping_replies,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)} (default: all)")
    names = parser.parse_args().names or list(BENCHMARKS)
    if unknown := set(names) - set(BENCHMARKS):
        parser.error(f"unknown: {', '.join(unknown)}")
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{THREADS} threads. Logs: {HOME / 'runs'}")
    for name in names:
        shutil.rmtree(HOME / "runs" / name, ignore_errors=True)
        print()
        BENCHMARKS[name](HOME / "runs" / name)


if __name__ == "__main__":
    main()
