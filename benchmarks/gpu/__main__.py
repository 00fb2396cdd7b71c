"""The command line of `python -m benchmarks.gpu`."""

import argparse
import os
import sys
import time
from functools import partial

from benchmarks import gpu
from benchmarks.gpu.parts import Part, run_in_time

# Python's own start and exit come on top of this.
_BUDGET_SECONDS = 570
_OFFLINE = ("HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_PROGRESS_BARS", "VLLM_NO_USAGE_STATS")


def main() -> None:
    started = time.monotonic()
    os.environ.update(dict.fromkeys(_OFFLINE, "1"))
    parts = _parts()
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=gpu.__doc__)
    parser.add_argument("names", nargs="*", metavar="PART", help=f"of {', '.join(parts)} (default: all)")
    parser.add_argument("--seconds", type=int, default=_BUDGET_SECONDS, help="for all parts (default: %(default)s)")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(parts):
        parser.error(f"unknown: {', '.join(unknown)}")
    sys.stdout.reconfigure(line_buffering=True)

    device = _describe_device()
    outcomes = {}
    for name in arguments.names or parts:
        print(f"\n{name}")
        seconds_left = started + arguments.seconds - time.monotonic()
        outcomes[name] = run_in_time(parts[name], device, min(parts[name].max_seconds, seconds_left))
    print(f"\nAfter {time.monotonic() - started:.0f} s:")
    for name, outcome in outcomes.items():
        print(f"  {name}: {outcome}")
    sys.exit(int(any(outcome.startswith("FAILED") for outcome in outcomes.values())))


def _parts() -> dict[str, Part]:
    """Return the parts in the order in which they run: the checks first, so that they get their time."""
    from benchmarks.gpu import memory, models, paths, speed, whole_runs

    return {
        **{f"check-{kind}": Part(partial(paths.check, kind), 90, is_check=True) for kind in models.REAL_SIZES},
        "check-memory": Part(memory.check, 90, is_check=True),
        "check-loras": Part(whole_runs.check_loras, 90, is_check=True),
        **{f"speed-{kind}": Part(partial(speed.compare, kind), 75, is_check=False) for kind in models.REAL_SIZES},
        "vllm": Part(whole_runs.compare_on_vllm, 300, is_check=False),
        "sharding": Part(whole_runs.simulate_sharding, 300, is_check=False),
    }


def _describe_device() -> str:
    """Print what the figures are measured on, and return the device."""
    import torch
    import transformers

    has_gpu = torch.cuda.is_available()
    hardware = f"{torch.cuda.get_device_name()}, models of real sizes" if has_gpu else "No GPU, so tiny models"
    print(f"{hardware}. RANDOM WEIGHTS and prompts. torch {torch.__version__}, transformers {transformers.__version__}")
    return "cuda" if has_gpu else "cpu"


if __name__ == "__main__":
    main()
