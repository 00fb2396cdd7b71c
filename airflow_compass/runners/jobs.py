"""One stage's work, described so that any process that reaches the store can do it."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any, Literal

from airflow_compass.client.backend_pool import AccessFor, BackendPool
from airflow_compass.digest import digest
from airflow_compass.records import FORMAT, Record
from airflow_compass.results.reader import RunReader
from airflow_compass.runners.inputs import restore_inputs
from airflow_compass.runners.logs import keeping_log
from airflow_compass.spec import ModelSpec, Spec
from airflow_compass.spec.capacity import with_capacity
from airflow_compass.store import Location, RunFolder

Stage = Literal["plan", "infer", "eval", "compare", "summarize", "gate"]


class Job(Record):
    """It is stored, so it holds no secret."""

    format: int = FORMAT
    stage: Stage
    run: str
    shard: str | None = None
    capacity: dict[str, Any] = {}
    spec: Spec | None = None
    most_shards: int | None = None
    inputs: dict[str, str] | None = None
    """For a plan that runs elsewhere: the stored copy of each local file that the spec names."""
    addresses: dict[str, dict[str, Any]] = {}
    """By model, what its Connection says besides its key."""

    @property
    def folder(self) -> RunFolder:
        return RunFolder(Location.of(self.run))

    def model_spec(self) -> ModelSpec | None:
        """The model that the job calls, and whose key and resources it needs: its shard's own, or the judge."""
        if self.shard is None:
            return None
        plan = self.folder.plan()
        shard = plan.shard(self.shard)
        model = plan.models[shard.model] if self.stage == "infer" else plan.judge if plan.is_judged(shard) else None
        return with_capacity(model.spec, self.capacity.get(model.spec.name)) if model else None

    @property
    def file(self) -> Location:
        return self.folder.location / f"jobs/{digest(self.model_dump(mode='json'))}.json"


def perform(job: Job, access_for: AccessFor) -> None:
    """Each stage is imported only for its own job, which keeps a pod's start short."""
    run = job.folder
    match job.stage:
        case "plan":
            _plan(job, access_for)
        case "infer":
            from airflow_compass.stages.infer import infer_shard

            shard = (plan := run.plan()).shard(job.shard or "")
            with keeping_log(run, plan, shard, "infer"), BackendPool(access_for, job.capacity) as backends:
                infer_shard(run, plan, shard, backends)
        case "eval" | "compare":
            from airflow_compass.stages.evaluate import evaluate_shard

            shard = (plan := run.plan()).shard(job.shard or "")
            if plan.compares(shard) == (job.stage == "compare"):
                with keeping_log(run, plan, shard, "eval"), BackendPool(access_for, job.capacity) as backends:
                    evaluate_shard(run, plan, shard, backends)
        case "summarize":
            from airflow_compass.opencompass.export.run_files import OpenCompassFiles
            from airflow_compass.stages.summarize import summarize_run

            summarize_run(RunReader(run), [OpenCompassFiles()])
        case "gate":
            from airflow_compass.stages.gate import decide_gates

            decide_gates(RunReader(run))


def _plan(job: Job, access_for: AccessFor) -> None:
    from airflow_compass.opencompass.meta_files import with_meta_files
    from airflow_compass.runners.cached_shards import settle_cached_shards
    from airflow_compass.stages.plan import plan_run

    assert job.spec
    with contextlib.ExitStack() as stack:
        spec, backends = job.spec, stack.enter_context(BackendPool(access_for))
        if job.inputs:
            spec = restore_inputs(spec, job.inputs, Path(stack.enter_context(tempfile.TemporaryDirectory())))
        plan = plan_run(with_meta_files(spec), job.folder, backends, most_shards=job.most_shards)
    if job.inputs is not None:
        settle_cached_shards(job.folder, plan)
