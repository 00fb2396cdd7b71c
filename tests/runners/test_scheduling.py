"""A shard whose files cannot be read stops no other shard. A store that fails as a whole stops them all."""

import contextlib
import shutil
import threading

import pytest

from airflow_compass.errors import UnavailableError
from airflow_compass.results.reader import RunReader
from airflow_compass.store import find_run
from tests.support.servers import completion


@pytest.mark.parametrize("flags", [(), ("--max-num-workers", 2)])
@pytest.mark.parametrize("error", [UnavailableError("The store is away."), OSError("Stale file handle")])
def test_the_other_shards_go_on_if_the_store_fails_for_one(project, monkeypatch, flags, error):
    read_inference = RunReader.inference

    def fail_for_one_model(reader, shard):
        if shard.model == "unlucky":
            raise error
        return read_inference(reader, shard)

    monkeypatch.setattr(RunReader, "inference", fail_for_one_model)
    models = [project.recorded(["4"], "sums", name) for name in ("unlucky", "fine")]
    spec = project.spec(models=models, datasets=[project.sums(1)])
    with contextlib.suppress(OSError):
        project.compass("run", spec, "--work-dir", project.work_dir, *flags)

    run = find_run(str(project.work_dir))
    [fine] = [shard for shard in run.plan().shards if shard.model == "fine"]
    assert run.has_verdicts(fine)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_store_that_fails_as_a_whole_ends_the_run_with_one_error(project, scripted, workers):
    """The first request puts a file in the place of the shards' folder, so that nothing more can be stored there."""
    lock = threading.Lock()

    def break_the_store(call):
        with lock:
            for folder in project.work_dir.glob("2*/shards"):
                while folder.is_dir():
                    shutil.rmtree(folder, ignore_errors=True)
                    with contextlib.suppress(IsADirectoryError):
                        folder.write_text("")
        return completion("4")

    server = scripted(break_the_store)
    datasets = [project.sums(1, "s" * length) for length in range(1, 7)]
    result = project.run("--max-num-workers", workers, models=[server.model()], datasets=datasets)
    assert (result.status, result.err.count("compass: "), result.err.count("Traceback")) == (2, 1, 0), result.err
    assert result.err.splitlines()[-1].startswith("compass: Cannot use")
    assert len([call for call in server.calls if call.body["messages"]]) <= workers
