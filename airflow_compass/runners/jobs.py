"""A job is one stage's work, described so that any process that reaches the store can perform it."""

import contextlib
import tempfile
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import PrivateAttr

from airflow_compass.client.backend_pool import AccessFor, BackendPool
from airflow_compass.client.progress import LogProgress, OpenProgress
from airflow_compass.digest import digest
from airflow_compass.records import FORMAT, Plan, Record, Shard
from airflow_compass.results.reader import RunReader
from airflow_compass.runners.inputs import restore_inputs
from airflow_compass.runners.listeners import stage_listeners
from airflow_compass.runners.logs import shard_log
from airflow_compass.spec import ModelSpec, Spec
from airflow_compass.spec.capacity import with_capacity
from airflow_compass.store import Location, RunFolder
from airflow_compass.store.outages import expect_to_answer

Stage = Literal["plan", "infer", "eval", "compare", "summarize", "gate"]


class Job(Record):
    """One stage of a run, or of one of its shards. It is stored for remote workers, so it holds no secret.

    Attributes:
        stage: The stage to run. `compare` scores a shard that needs a baseline model's replies, and `eval` any other.
        run: The path or URL of the run's folder.
        shard: The shard's id, for `infer`, `eval` and `compare`.
        capacity: By model name, the overrides from the Variable `compass_capacity`.
        spec: What to evaluate, for `plan`.
        most_shards: The most shards that `plan` may make.
        inputs: For a `plan` that runs remotely, the stored copy of each local file that the spec names.
        addresses: By model name, the settings of its Connection that are not secret.
    """

    format: int = FORMAT
    stage: Stage
    run: str
    shard: str | None = None
    capacity: dict[str, Any] = {}
    spec: Spec | None = None
    most_shards: int | None = None
    inputs: dict[str, str] | None = None
    addresses: dict[str, dict[str, Any]] = {}

    _plan: Plan | None = PrivateAttr(default=None)

    def with_plan(self, plan: Plan) -> Self:
        """Return the same job with a plan that the caller has read already, so that it is not read for each job."""
        job = self.model_copy()
        job._plan = plan
        return job

    @property
    def folder(self) -> RunFolder:
        # Whoever made the job has reached its store.
        expect_to_answer(self.run)
        return RunFolder(Location.of(self.run))

    @property
    def file(self) -> Location:
        """Where the job is stored for a remote worker. The name is a digest of the job."""
        return self.folder.location / f"jobs/{digest(self.model_dump(mode='json'))}.json"

    @property
    def plan(self) -> Plan:
        """The run's plan, which is read once."""
        if self._plan is None:
            self._plan = self.folder.plan()
        if self._plan.cache_dir:
            expect_to_answer(self._plan.cache_dir)
        return self._plan

    @property
    def planned_shard(self) -> Shard:
        """The shard that the job works on."""
        return self.plan.shard(self.shard or "")

    @property
    def label(self) -> str:
        """What logs call the job: its stage, and its shard's label if it has a shard."""
        return f"{self.stage} {self.planned_shard.label}" if self.shard else self.stage

    @property
    def has_work(self) -> bool:
        """Airflow gives each shard both an `eval` and a `compare` job. This is false for the one that does nothing."""
        if self.stage in ("eval", "compare"):
            return self.stage == scoring_stage(self.plan, self.planned_shard)
        return True

    def called_model(self) -> ModelSpec | None:
        """Return the model that a shard's job calls: the shard's model to infer, and the judge, if any, to score."""
        if self.shard is None:
            return None
        if self.stage == "infer":
            model = self.plan.models[self.planned_shard.model].spec
        elif self.plan.judge and self.plan.is_judged(self.planned_shard):
            model = self.plan.judge.spec
        else:
            return None
        return with_capacity(model, self.capacity.get(model.name))

    def models(self) -> list[ModelSpec]:
        """Return the models whose keys the job needs. `plan` needs them all."""
        models = [*self.spec.models, self.spec.judge] if self.spec else [self.called_model()]
        return [model for model in models if model is not None]


def scoring_stage(plan: Plan, shard: Shard) -> Stage:
    """Return the stage that scores a shard."""
    return "compare" if plan.compares(shard) else "eval"


def perform(
    job: Job,
    access_for: AccessFor,
    *,
    backends: BackendPool | None = None,
    open_progress: OpenProgress = LogProgress,
    keep_log: bool = True,
) -> None:
    """Do a job's work in this process. Every runner ends up here.

    Each stage is imported only for its own job, which keeps a pod's start short.

    Args:
        job: The job.
        access_for: Returns a model's address and keys.
        backends: A pool that outlives the job, so that a model stays loaded for the next. Default: one for this job.
        open_progress: Makes the display of a shard's progress.
        keep_log: Whether a shard's stage also writes its log to the run's `logs` folder.

    Raises:
        CompassError: If the stage fails.
    """
    with contextlib.ExitStack() as stack:
        if backends is None:
            backends = stack.enter_context(BackendPool(access_for, job.capacity))
        match job.stage:
            case "plan":
                _plan(job, backends)
            case "infer":
                from airflow_compass.stages.infer import infer_shard

                if keep_log:
                    stack.enter_context(shard_log(job.folder, job.plan, job.planned_shard, "infer"))
                infer_shard(job.folder, job.plan, job.planned_shard, backends, open_progress)
            case "eval" | "compare" if job.has_work:
                from airflow_compass.stages.evaluate import evaluate_shard
                from airflow_compass.stages.evaluate.rescoring import rescore_baselines

                if keep_log:
                    stack.enter_context(shard_log(job.folder, job.plan, job.planned_shard, "eval"))
                evaluate_shard(job.folder, job.plan, job.planned_shard, backends, open_progress)
                rescore_baselines(job.folder, job.plan, job.planned_shard, backends, open_progress)
            case "summarize":
                from airflow_compass.stages.summarize import summarize_run

                summarize_run(RunReader(job.folder), stage_listeners())
            case "gate":
                from airflow_compass.stages.gate import decide_gates

                decide_gates(RunReader(job.folder), stage_listeners())


def _plan(job: Job, backends: BackendPool) -> None:
    from airflow_compass.opencompass.meta_files import with_meta_files
    from airflow_compass.runners.cached_shards import finish_cached_shards
    from airflow_compass.stages.plan import plan_run

    assert job.spec
    with tempfile.TemporaryDirectory() as scratch:
        spec = restore_inputs(job.spec, job.inputs, Path(scratch)) if job.inputs else job.spec
        plan = plan_run(with_meta_files(spec), job.folder, backends, most_shards=job.most_shards)
    is_remote = job.inputs is not None
    if is_remote:
        finish_cached_shards(job.folder, plan)
