"""The operators that are mapped over a plan's shards."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import Variable

from airflow_compass.errors import InputError, ModelError
from airflow_compass.operators.base import StageOperator
from airflow_compass.operators.publishing import note_origin

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_compass.runners.jobs import Job, Stage

LABEL = "{{ task.shard.label if task.shard is mapping else ti.map_index }}"


class ShardOperator(StageOperator):
    template_fields: Sequence[str] = ("shard",)

    def __init__(self, *, shard: Any, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shard = shard
        self.map_index_template = self.map_index_template or LABEL

    def _job(self, context: "Context") -> "Job":
        from airflow_compass.runners.jobs import Job
        from airflow_compass.spec.capacity import VARIABLE, parse_capacity, with_capacity

        # Under .expand(), Airflow has read the template before this instance existed.
        context["map_index_template"] = self.map_index_template
        if not isinstance(self.shard, Mapping) or "shard" not in self.shard:
            raise InputError("shard= must be one item of a PlanOperator's output: use .partial().expand(shard=...).")
        run = self._open_run(self.shard, "shard")
        job = Job(stage=self._STAGE, run=str(run.location), shard=self.shard["shard"])
        if self._has_work(job):
            note_origin(run, context, (self.shard["shard"], "infer" if self._STAGE == "infer" else "eval"))
        if model := job.model_spec():
            own = parse_capacity(Variable.get(VARIABLE, default=None)).get(model.name)
            with_capacity(model, own)
            job = job.model_copy(update={"capacity": {model.name: own} if own else {}})
        return job

    def _has_work(self, job: "Job") -> bool:
        return True

    def _result(self, context: "Context", job: "Job") -> dict[str, str]:
        return dict(self.shard)


class InferOperator(ShardOperator):
    """Gets a reply to each of a shard's requests, asking the model only for those that are not cached.

    :param shard: One item of a `PlanOperator`'s output. It is returned again, for `EvalOperator`.
    """

    _STAGE = "infer"

    def _needs_a_pod(self, job: "Job") -> bool:
        from airflow_compass.stages.infer import infer_from_cache

        plan = job.folder.plan()
        shard = plan.shard(self.shard["shard"])
        if problem := plan.models[shard.model].unavailable:
            job.folder.write_problem(shard, problem)
            raise ModelError(problem)
        return not infer_from_cache(job.folder, plan, shard)


class EvalOperator(ShardOperator):
    """Scores a shard's replies, unless that needs another model's too.

    :param shard: An `InferOperator`'s output.
    """

    _STAGE: ClassVar["Stage"] = "eval"

    def _has_work(self, job: "Job") -> bool:
        plan = job.folder.plan()
        return plan.compares(plan.shard(self.shard["shard"])) == (self._STAGE == "compare")

    def _needs_a_pod(self, job: "Job") -> bool:
        if not self._has_work(job):
            return False
        from airflow_compass.results.reader import RunReader

        plan = job.folder.plan()
        run, shard = RunReader(job.folder, plan), plan.shard(self.shard["shard"])
        return not run.is_scored(shard) or any(verdict.status == "failed" for verdict in run.shard_verdicts(shard))


class CompareOperator(EvalOperator):
    """Scores a shard that is judged against a baseline model. Set it downstream of all the inference.

    :param shard: One item of a `PlanOperator`'s output.
    """

    _STAGE = "compare"


def require_compare_task(plan: StageOperator) -> None:
    kinds = (getattr(task, "operator_class", type(task)) for task in plan.get_flat_relatives(upstream=False))
    if not any(isinstance(kind, type) and issubclass(kind, CompareOperator) for kind in kinds):
        raise InputError(
            "The spec judges against a baseline model, which needs a compare task. "
            "Give EvalTaskGroup pairwise=True, or map a CompareOperator over this task's output."
        )
