"""A run in which scoring one shard kills its process, and what every runner must make of that."""

# A scorer function has a process of its own, whose parent is the one that scores the shard.
KILL_THE_SHARD = "os.kill(os.getppid(), signal.SIGKILL)"

SCORER = """
import os
import signal
import time


def score(response, reference, row):
    if response == "fatal":
        {dying}
    return True
"""


def spec_with_a_fatal_reply(project, dying=KILL_THE_SHARD):
    """Return a spec with two shards. The scorer runs the statement `dying` on the reply of the model `doomed`."""
    project.write("scorer.py", SCORER.format(dying=dying))
    return {
        "models": [project.recorded(["fatal"], "sums", "doomed"), project.recorded(["4"], "sums", "fine")],
        "datasets": [project.sums(1, scorer="scorer.py:score")],
    }


def assert_only_the_doomed_shard_failed(run, cause):
    """The cause is the shard's stored problem, the summary names it, and the other shard has its score."""
    shards = {shard.model: shard for shard in run.plan().shards}
    doomed, fine = shards["doomed"], shards["fine"]
    assert cause in run.problem(doomed)
    assert run.problem(fine) is None
    summary = run.summary()
    assert [(shard.label, shard.problem) for shard in summary.incomplete_shards] == [
        (doomed.label, run.problem(doomed))
    ]
    assert {row.model: row.score for row in summary.rows if row.primary} == {"doomed": None, "fine": 100}
