"""Mix faults at random over whole runs, and print the seeds that fail: python -m tests.faults FIRST COUNT"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.faults.disks import PRIVATE_MOUNTS

_S3_VARIABLES = ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("count", type=int, help="how many seeds")
    parser.add_argument("--jobs", type=int, default=3 * os.cpu_count(), help="seeds at once (default: 3 a core)")
    parser.add_argument("--s3", action="store_true", help="use the server of the AWS_* variables, and its bucket evals")
    parser.add_argument("--in-namespace", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.in_namespace:
        return play_seeds(range(arguments.first, arguments.first + arguments.count), arguments.jobs)

    with contextlib.ExitStack() as stack:
        settings = {}
        if not arguments.s3:
            from tests.faults.store_proxy import wait_for_overwrites
            from tests.support.cluster import s3_server

            settings = stack.enter_context(s3_server(stack.enter_context(tempfile.TemporaryDirectory())))
            wait_for_overwrites(settings)
        command = [*PRIVATE_MOUNTS, sys.executable, "-m", "tests.faults", *sys.argv[1:], "--in-namespace"]
        return subprocess.run(command, env=os.environ | settings, check=False).returncode


def play_seeds(seeds, jobs):
    from tests.faults.scenario import QUESTIONS, Scenario

    started = time.monotonic()
    root = Path(tempfile.mkdtemp(prefix="compass-faults-"))
    s3 = {name: os.environ[name] for name in _S3_VARIABLES}

    def scenario_in(name, seed):
        (root / name).mkdir()
        return Scenario(seed, root / name, s3)

    def play(seed):
        """Return how many replies were paid for twice, or None if the seed fails."""
        scenario = scenario_in(str(seed), seed)
        try:
            result = scenario.play(clean)
        except Exception as error:
            story = "".join(f"  {line}\n" for line in scenario.story)
            print(f"Seed {seed} failed ({root / str(seed)}):\n{story}  {error!s:.6000}\n", flush=True)
            return None
        shutil.rmtree(root / str(seed))
        return result.paid - clean.paid

    clean = scenario_in("clean", 0).play_clean()
    assert clean.paid == len(clean.answers) == QUESTIONS
    with ThreadPoolExecutor(jobs) as threads:
        extras = dict(zip(seeds, threads.map(play, seeds), strict=True))
    failed = [seed for seed, extra in extras.items() if extra is None]
    paid_twice = sum(filter(None, extras.values()))
    print(
        f"{len(seeds) - len(failed)} of {len(seeds)} seeds passed in {time.monotonic() - started:.0f} s. "
        f"They paid for {paid_twice} replies twice, of {(len(seeds) - len(failed)) * QUESTIONS}."
    )
    if failed:
        print("Failed:", *failed)
        return 1
    shutil.rmtree(root)
    return 0


if __name__ == "__main__":
    sys.exit(main())
