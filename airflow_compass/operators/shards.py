"""The operators that are mapped over a plan's shards."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import Variable

from airflow_compass.errors import InputError, ModelError
from airflow_compass.operators.base import StageOperator
from airflow_compass.operators.publishing import record_shard_task

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_compass.results.reader import RunReader
    from airflow_compass.runners.jobs import Job, Stage

# Airflow's column for this label holds 250 characters.
_LABEL_TEMPLATE = "{{ task.shard.label[-250:] if task.shard is mapping else ti.map_index }}"


class ShardOperator(StageOperator):
    """Runs one stage of one shard, and returns the shard's reference again for the next stage."""

    template_fields: Sequence[str] = ("shard",)

    def __init__(self, *, shard: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shard = shard
        self.map_index_template = self.map_index_template or _LABEL_TEMPLATE

    def _make_job(self, context: "Context") -> "Job":
        from airflow_compass.runners.jobs import Job

        # Under .expand(), Airflow has read the template before this instance existed.
        context["map_index_template"] = self.map_index_template
        if not isinstance(self.shard, Mapping) or "shard" not in self.shard:
            raise InputError("shard= must be one item of a PlanOperator's output: use .partial().expand(shard=...).")
        run = self._open_run(self.shard, "shard")
        job = Job(stage=self._STAGE, run=str(run.location), shard=self.shard["shard"])
        if job.has_work:
            record_shard_task(run, context, self.shard["shard"], "infer" if self._STAGE == "infer" else "eval")
        return _with_capacity_overrides(job)

    def _read_result(self, context: "Context", job: "Job", run: "RunReader") -> dict[str, str]:
        return dict(self.shard)


class InferOperator(ShardOperator):
    """Gets a reply to each of a shard's requests, asking the model only for those that are not cached.

    Example:
        ```python
        inferred = InferOperator.partial(task_id="infer", pool="gpus").expand(shard=plan.output)
        ```

    Args:
        shard: One item of a `PlanOperator`'s output. The task returns it again, for `EvalOperator`.
    """

    _STAGE = "infer"

    def _needs_launch(self, job: "Job") -> bool:
        from airflow_compass.stages.infer import infer_from_cache

        shard = job.planned_shard
        if problem := job.plan.models[shard.model].unavailable:
            job.folder.write_problem(shard, problem)
            raise ModelError(problem)
        return not infer_from_cache(job.folder, job.plan, shard)


class EvalOperator(ShardOperator):
    """Scores a shard's replies. It leaves a shard that is judged against a baseline model to `CompareOperator`.

    Args:
        shard: An `InferOperator`'s output. The task returns it again.
    """

    _STAGE: ClassVar["Stage"] = "eval"

    def _needs_launch(self, job: "Job") -> bool:
        from airflow_compass.results.reader import RunReader
        from airflow_compass.stages.evaluate.rescoring import has_baselines_to_rescore

        run, shard = RunReader(job.folder, job.plan), job.planned_shard
        if not run.is_scored(shard) or any(verdict.status == "failed" for verdict in run.shard_verdicts(shard)):
            return True
        return has_baselines_to_rescore(job.folder, job.plan, shard)


class CompareOperator(EvalOperator):
    """Scores a shard that is judged against a baseline model. Set it downstream of all the inference.

    Args:
        shard: One item of a `PlanOperator`'s output. The task returns it again.
    """

    _STAGE = "compare"


def require_compare_task(plan: StageOperator) -> None:
    """Raise `InputError` unless a `CompareOperator` is downstream of the plan's task."""
    for task in plan.get_flat_relatives(upstream=False):
        # A mapped task is no instance of its operator.
        operator_class = getattr(task, "operator_class", type(task))
        if isinstance(operator_class, type) and issubclass(operator_class, CompareOperator):
            return
    raise InputError(
        "The spec judges against a baseline model, which needs a compare task. "
        "Give EvalTaskGroup pairwise=True, or map a CompareOperator over this task's output."
    )


def _with_capacity_overrides(job: "Job") -> "Job":
    """Add what the Variable `compass_capacity` says, at this try, about the model that the job calls."""
    from airflow_compass.spec.capacity import VARIABLE, parse_capacity, with_capacity

    model = job.called_model()
    if model is None:
        return job
    overrides = parse_capacity(Variable.get(VARIABLE, default=None)).get(model.name)
    # A mistake in the Variable fails the task here, before anything is launched.
    with_capacity(model, overrides)
    return job.model_copy(update={"capacity": {model.name: overrides}}) if overrides else job
