"""Compares pairs of answers: a JSON line in, and the byte 0 or 1 out. The kernel ends it at the time limit."""

import json
import logging
import resource
import signal
import sys

from airflow_compass.scoring.maths.equality import equal

_MEMORY = 2**32


def main() -> None:
    seconds, tolerance = int(sys.argv[1]), float(sys.argv[2])
    logging.disable(logging.CRITICAL)
    if sys.platform == "linux" and resource.getrlimit(resource.RLIMIT_DATA)[1] == resource.RLIM_INFINITY:
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    # What a library prints must not be taken for a result.
    results, sys.stdout = sys.stdout, sys.stderr
    # A broken installation must end here, where it counts as a failure and not as wrong answers.
    if not equal(r"\sqrt{8}x", r"2x\sqrt{2}"):
        sys.exit("Math-Verify does not work. Install it again.")
    print(1, end="", file=results, flush=True)
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            answer, reference = json.loads(line)
            is_equal = equal(answer, reference, tolerance)
        except Exception:
            is_equal = False
        signal.setitimer(signal.ITIMER_PROF, 0)
        print(int(is_equal), end="", file=results, flush=True)


if __name__ == "__main__":
    main()
