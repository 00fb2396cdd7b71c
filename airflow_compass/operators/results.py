"""The operators that end a run."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

from airflow_compass.errors import CompassError, IncompleteError
from airflow_compass.operators.base import StageOperator
from airflow_compass.operators.compat import AirflowFailException, AirflowSkipException, AirflowTaskTimeout
from airflow_compass.operators.publishing import (
    Notifiers,
    describe_assets,
    notify,
    result_of,
    store_result,
    update_leaderboard,
)

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_compass.records import Summary
    from airflow_compass.runners.jobs import Job
    from airflow_compass.store import RunFolder

OnGateFail = Literal["fail", "skip"]


class _ConcludingOperator(StageOperator):
    """If it fails short of a decision, the gate's output and the notifiers say that the run is incomplete."""

    def __init__(self, *, notifiers: Notifiers = (), **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.notifiers = notifiers
        self._run: RunFolder | None = None
        self._summary: Summary | None = None

    def _gate_task_ids(self) -> list[str]:
        raise NotImplementedError

    def _store_undecided(self, context: "Context", reasons: Sequence[str]) -> dict[str, Any]:
        from airflow_compass.report.result import undecided_outcome
        from airflow_compass.report.rulings import ruling

        gated = self._run.plan_header()[0].is_gated if self._run and self._summary else None
        outcome = undecided_outcome(ruling("incomplete"), reasons, gated=gated)
        result = result_of(context, outcome, self._run, self._summary)
        for task_id in self._gate_task_ids():
            store_result(context, task_id, result)
        return result

    @contextlib.contextmanager
    def _reporting_failure(self, context: "Context") -> Iterator[None]:
        from airflow_compass.redaction import describe_error

        try:
            yield
        except (AirflowSkipException, AirflowFailException):
            # Only a skipped plan and a decision end in these.
            raise
        except (Exception, AirflowTaskTimeout) as error:
            shards = self._summary.blocking_shards if self._summary else []
            reasons = [f"{shard.label}: {shard.problem}" for shard in shards] or [describe_error(error)]
            result = self._store_undecided(context, reasons)
            is_final = isinstance(error, CompassError) and not error.retryable
            if is_final or context["ti"].try_number > context["ti"].max_tries:
                notify(self.notifiers, context, result, self._summary)
            raise


class SummarizeOperator(_ConcludingOperator):
    """Publishes the scores that are complete, then fails if any is not. Set it downstream of the evaluations.

    It runs whatever became of them, and reads only the store. It comes before any verdict, so an Asset that starts a
    deployment belongs among the gate's `outlets`.

    :param plan: A `PlanOperator`'s output.
    :param notifiers: Told when the run is incomplete, and so will not reach its gate.
    """

    template_fields: Sequence[str] = ("plan",)
    _STAGE = "summarize"

    def __init__(self, *, plan: Any, notifiers: Notifiers = (), trigger_rule: str = "all_done", **kwargs: Any) -> None:
        super().__init__(notifiers=notifiers, trigger_rule=trigger_rule, **kwargs)
        self.plan = plan
        self._plan_task_id = getattr(getattr(plan, "operator", None), "task_id", None)

    def _job(self, context: "Context") -> "Job":
        from airflow_compass.runners.jobs import Job

        # Airflow keeps a cleared task's output until that task runs again, which the gate and the plan may never do.
        self._store_undecided(context, ["The gate has not run on these scores."])
        plan_states = self._plan_states(context)
        if plan_states == {"skipped"}:
            raise AirflowSkipException("Nothing was planned.")
        if plan_states & {"failed", "upstream_failed"}:
            raise IncompleteError(f"Nothing was evaluated, since {self._plan_task_id} or a task before it failed.")
        self._run = self._open_run(self.plan, "plan")
        return Job(stage="summarize", run=str(self._run.location))

    def _result(self, context: "Context", job: "Job") -> dict[str, str]:
        from airflow_compass.report import score_table
        from airflow_compass.stages.summarize import require_complete

        run = job.folder
        self._summary = summary = run.summary()
        self.log.info("Scores:\n%s\nReport: %s", score_table(summary), run.report)
        update_leaderboard(run)
        require_complete(summary)
        describe_assets(self.outlets, context, summary, result_of(context, {}, run, summary))
        return self._reference(job) | {"report": str(run.report)}

    def _gate_task_ids(self) -> list[str]:
        return [task.task_id for task in self.downstream_list if isinstance(task, GateOperator)]

    def _plan_states(self, context: "Context") -> set[str]:
        if self._plan_task_id is None:
            return set()
        states = context["ti"].get_task_states(self.dag_id, task_ids=[self._plan_task_id], run_ids=[context["run_id"]])
        return set(states.get(context["run_id"], {}).values())


class GateOperator(_ConcludingOperator):
    """Checks the spec's gates, and succeeds only if the model goes on. Only then do its `outlets` get an event.

    Its output is there however it ends: `verdict`, `outcome`, `gated`, `reasons`, `rulings`, `url`, `scores`,
    `models`, `run` and `report`, each also an XCom of its own.

    :param run: A `SummarizeOperator`'s output, or a run's folder or URL. (templated)
    :param on_gate_fail: "fail" turns the DAG run red; "skip" only holds the tasks that follow.
    :param notifiers: Airflow notifiers, told of every verdict. Their templates can use `compass`.
    """

    template_fields: Sequence[str] = ("run",)
    _STAGE = "gate"

    def __init__(
        self, *, run: Any, on_gate_fail: OnGateFail = "fail", notifiers: Notifiers = (), **kwargs: Any
    ) -> None:
        if on_gate_fail not in ("fail", "skip"):
            raise ValueError(f"on_gate_fail is {on_gate_fail!r}. Use 'fail' or 'skip'.")
        super().__init__(notifiers=notifiers, **{**kwargs, "retries": 0, "multiple_outputs": True})
        self.run = run
        self.on_gate_fail = on_gate_fail

    def _job(self, context: "Context") -> "Job":
        from airflow_compass.runners.jobs import Job

        self._run = self._open_run(self.run, "run")
        return Job(stage="gate", run=str(self._run.location))

    def _result(self, context: "Context", job: "Job") -> dict[str, Any]:
        from airflow_compass.report.result import outcome_of
        from airflow_compass.report.wording import decision_text, setting_lines
        from airflow_compass.stages.summarize import require_complete

        run = job.folder
        self._summary = summary = run.summary()
        decision = run.gate()
        update_leaderboard(run)
        require_complete(summary)
        if decision is None:
            raise IncompleteError(f"Run {run.name} was summarized again while it was being decided. Clear this task.")
        self.log.info("%s", decision_text(decision))
        result = result_of(context, outcome_of(decision), run, summary)
        notify(self.notifiers, context, result, summary, setting_lines(decision.checks))
        if decision.held:
            store_result(context, self.task_id, result)
            ending = AirflowSkipException if self.on_gate_fail == "skip" else AirflowFailException
            raise ending(f"The gate failed, so the model is held. {' '.join(result['reasons'])}")
        describe_assets(self.outlets, context, summary, result)
        return result

    def _gate_task_ids(self) -> list[str]:
        return [self.task_id]
