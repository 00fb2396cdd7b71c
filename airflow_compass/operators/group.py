"""A whole evaluation as one task group."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow.sdk import Asset, TaskGroup, task_group

from airflow_compass.operators.plan import PlanOperator
from airflow_compass.operators.publishing import Notifiers
from airflow_compass.operators.results import GateOperator, OnGateFail, SummarizeOperator
from airflow_compass.operators.runners import Runner
from airflow_compass.operators.shards import CompareOperator, EvalOperator, InferOperator

if TYPE_CHECKING:
    from airflow_compass.spec import SpecSource


class EvalTaskGroup(TaskGroup):
    """plan, then one mapped infer and eval for each shard, then summarize and gate.

    :param spec: A path from the DAG file's folder, a dict or a `Spec`. Read when plan runs. (templated)
    :param models: Merged by name into the spec's models. (templated)
    :param work_dir: Overrides the spec's, which overrides `[compass] work_dir`. (templated)
    :param store_conn_id: The Connection of the object store. Default: `[compass] store_conn_id`, else the environment.
    :param runner: Where the stages run. Default: on the worker.
    :param infer_args: Arguments of each infer task, such as `pool` and `retries`.
    :param eval_args: Likewise for each eval and compare task.
    :param pairwise: Adds a mapped compare task, which a spec that judges against a baseline model needs.
    :param on_gate_fail: "fail" turns the DAG run red; "skip" only holds the tasks that follow.
    :param asset: Gets an event for each run that is not held. Default: one named `compass/<DAG id>/<group id>`.
    :param notifiers: Airflow notifiers, told of the verdict or of an incomplete run. Their templates can use `compass`.
    """

    def __init__(
        self,
        group_id: str = "evaluate",
        *,
        spec: "SpecSource",
        models: Sequence[Mapping[str, Any]] | None = None,
        work_dir: str | None = None,
        store_conn_id: str | None = None,
        runner: Runner | None = None,
        infer_args: Mapping[str, Any] | None = None,
        eval_args: Mapping[str, Any] | None = None,
        pairwise: bool = False,
        on_gate_fail: OnGateFail = "fail",
        asset: Asset | None = None,
        notifiers: Notifiers = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(group_id=group_id, **kwargs)
        self.asset = asset or Asset(f"compass/{self.dag.dag_id}/{self.group_id}", group="evaluation")
        with self.dag, self:
            plan = PlanOperator(
                task_id="plan", spec=spec, models=models, work_dir=work_dir, store_conn_id=store_conn_id, runner=runner
            )

            @task_group(group_id="shard")
            def infer_and_evaluate(shard: Any) -> Any:
                infer = InferOperator(task_id="infer", shard=shard, **{"runner": runner, **(infer_args or {})})
                return EvalOperator(task_id="eval", shard=infer.output, **{"runner": runner, **(eval_args or {})})

            summarize = SummarizeOperator(task_id="summarize", plan=plan.output, notifiers=notifiers, runner=runner)
            scored = infer_and_evaluate.expand(shard=plan.output)
            if pairwise:
                # One failed shard holds up no other's comparison.
                arguments = {"runner": runner, **(eval_args or {}), "trigger_rule": "all_done"}
                compare = CompareOperator.partial(task_id="compare", **arguments).expand(shard=plan.output)
                compare.set_upstream(scored)
                scored = compare
            summarize.set_upstream(scored)
            GateOperator(
                task_id="gate",
                run=summarize.output,
                on_gate_fail=on_gate_fail,
                outlets=[self.asset],
                notifiers=notifiers,
                runner=runner,
            )

    @property
    def output(self) -> Any:
        """The gate's result, for the tasks that follow. See `GateOperator`."""
        return self.get_child_by_label("gate").output  # type: ignore[attr-defined]
