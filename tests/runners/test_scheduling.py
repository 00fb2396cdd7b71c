"""A shard whose files cannot be read stops no other shard."""

import contextlib

import pytest

from airflow_compass.errors import UnavailableError
from airflow_compass.results.reader import RunReader
from airflow_compass.store import find_run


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
