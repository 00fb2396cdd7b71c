"""The summary that ends a test run: what was skipped, and how to install it."""

import re
from collections import Counter
from typing import NamedTuple


class Requirement(NamedTuple):
    pattern: str
    """A regular expression that finds the requirement in the reason for a skip."""
    name: str
    how_to_get: str


REQUIREMENTS = [
    Requirement(
        "COMPASS_DATA_DIR",
        "the public benchmark files",
        'Put them into COMPASS_DATA_DIR, as "Benchmark files" in docs/development.md describes.',
    ),
    Requirement("from the Hub", "small models from the Hugging Face Hub", "Run the tests once with access to the Hub."),
    Requirement("bfcl-eval", "the package of BFCL's authors", "Run bash .ci/setup/bfcl.sh"),
    Requirement("inspect-ai", "Inspect", "Run bash .ci/setup/inspect.sh"),
    Requirement("micromamba", "local Kubernetes and S3 servers", "On Linux, put micromamba on PATH."),
    Requirement("Slurm", "Slurm", "On Debian: sudo bash .ci/setup/slurm.sh"),
    Requirement("PostgreSQL", "PostgreSQL", "On Debian: sudo bash .ci/setup/leaderboard.sh"),
    Requirement("Chromium", "Chromium", "On Debian: sudo bash .ci/setup/leaderboard.sh"),
    Requirement("bubblewrap", "bubblewrap", "On Debian: sudo bash .ci/setup/sandbox.sh"),
    Requirement(r"\bnode\b", "Node.js", "On Debian: sudo bash .ci/setup/sandbox.sh"),
    Requirement("landlock", "Landlock", "Use a Linux kernel that has Landlock enabled."),
    Requirement("could not import", "Python packages", "Run make install."),
]


def skip_reason(report):
    _file, _line, reason = report.longrepr
    return reason.removeprefix("Skipped: ")


def summarize_skips(reports):
    """Return one line for each thing that is missing, with the most skipped tests first."""
    counts = Counter(_advice(skip_reason(report)) for report in reports)
    return [f"{count} skipped: {advice}" for advice, count in counts.most_common()]


def _advice(reason):
    for requirement in REQUIREMENTS:
        if re.search(requirement.pattern, reason, re.IGNORECASE):
            return f"needs {requirement.name}. {requirement.how_to_get}"
    return reason
