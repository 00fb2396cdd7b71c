"""Measures airflow-compass beside its peers. docs/performance.md has the method and the current figures."""

import argparse
import shutil
import sys

from benchmarks import api_model, cache, episodes, generate_batch, local_model, overhead, reading, sharding
from benchmarks.measuring import HOME, THREADS

BENCHMARKS = {
    "generate-batch": generate_batch.compare,
    "sharding": sharding.simulate,
    "api": api_model.beside_peers,
    "api-strain": api_model.under_strain,
    "api-512": api_model.at_512,
    "episodes": episodes.beside_inspect,
    "cache-requests": cache.store_requests,
    "cache-disk": cache.disk_space,
    "start-up": overhead.start_up,
    "growth": overhead.growth,
    "reading": reading.looping_replies,
}


def main() -> None:
    known = [*local_model.WORK, *BENCHMARKS]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(known)} (default: all)")
    local = parser.add_argument_group(f"for {', '.join(local_model.WORK)}")
    local.add_argument("--batch-size", type=int, help="of lm-evaluation-harness (default: the best in a trial)")
    local.add_argument("--rounds", type=int, default=1, help="the peer's runs, each between two of ours (default: 1)")
    local.add_argument("--opencompass", action="store_true", help="time OpenCompass too, which is slow")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(known):
        parser.error(f"unknown: {', '.join(unknown)}")
    if arguments.rounds < 1 or (arguments.batch_size is not None and arguments.batch_size < 1):
        parser.error("--rounds and --batch-size must be at least 1")
    method = local_model.Method(arguments.batch_size, arguments.rounds, with_opencompass=arguments.opencompass)
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{THREADS} threads. Logs: {HOME / 'runs'}")
    for name in arguments.names or known:
        folder = HOME / "runs" / name
        shutil.rmtree(folder, ignore_errors=True)
        print()
        if name in local_model.WORK:
            local_model.compare(name, folder, method)
        else:
            BENCHMARKS[name](folder)


if __name__ == "__main__":
    main()
