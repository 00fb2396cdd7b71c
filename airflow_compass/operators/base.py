"""What all the operators share. The stages are imported only when a task runs, so DAG files parse fast."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar

from airflow.sdk import BaseOperator

from airflow_compass.errors import CompassError, InputError
from airflow_compass.filesystems import StoreOptions, use_store_options
from airflow_compass.operators.compat import AirflowException, AirflowFailException, conf
from airflow_compass.operators.dag_files import dag_folder
from airflow_compass.operators.kubernetes.runner import KubernetesRunner
from airflow_compass.operators.links import ResultsLink, ShardsLink
from airflow_compass.operators.runners import ClusterRunner, Runner

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_compass.operators.kubernetes.launching import PodRun
    from airflow_compass.runners.cluster import Cluster
    from airflow_compass.runners.jobs import Job, Stage
    from airflow_compass.store import RunFolder


class StageOperator(BaseOperator):
    """Describes a job, has it done here or on the runner, and reads the result from the store."""

    ui_color = "#d7ecf5"
    operator_extra_links = (ResultsLink(), ShardsLink())
    _STAGE: ClassVar["Stage"]

    def __init__(self, *, runner: Runner | None = None, store_conn_id: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.runner, self.store_conn_id = runner, store_conn_id
        self._store: StoreOptions = {}
        self._pod_run: PodRun | None = None
        self._cluster: Cluster | None = None
        if "retries" not in kwargs and self._may_defer(runner):
            self.retries = self.retries or 1

    @classmethod
    def partial(cls, **kwargs: Any) -> Any:
        partial = super().partial(**kwargs)
        if "retries" not in kwargs and cls._may_defer(kwargs.get("runner")):
            partial.kwargs["retries"] = partial.kwargs.get("retries") or 1
        return partial

    @classmethod
    def _may_defer(cls, runner: Runner | None) -> bool:
        """Such a task needs a retry: Airflow fails it if its pod ends before the scheduler has noted the deferral."""
        if not isinstance(runner, KubernetesRunner) or cls._STAGE not in runner.stages:
            return False
        by_default = conf.getboolean("operators", "default_deferrable", fallback=False)
        return bool(runner.pod_options.get("deferrable", by_default))

    def execute(self, context: "Context") -> Any:
        from airflow_compass.hooks import access_for
        from airflow_compass.runners.jobs import perform

        with airflow_errors(), self._reporting_failure(context):
            # Later stages read files too, such as recorded replies, and may run on another worker.
            folder = dag_folder(self.dag.fileloc)
            job = self._job(context)
            if not (self.runner and job.stage in self.runner.stages):
                with job.folder.removed_unless_planned():
                    perform(job, access_for)
            elif isinstance(self.runner, ClusterRunner):
                if self._needs_a_pod(job):
                    self._cluster = self.runner.connect(folder)
                    self._cluster.run(job, access_for, self._store)
            elif self._needs_a_pod(job):
                self._in_pods(context, job).start()
            elif context["ti"].try_number > 1:
                self._in_pods(context, job).remove_leftovers()
            return self._result(context, job)

    def trigger_reentry(self, context: "Context", event: dict[str, Any]) -> Any:
        """Where the pod operator's deferral resumes."""
        with airflow_errors(), self._reporting_failure(context):
            job = self._job(context)
            self._in_pods(context, job).resume(event)
            return self._result(context, job)

    def on_kill(self) -> None:
        if self._pod_run:
            self._pod_run.kill()
        if self._cluster:
            self._cluster.cancel_all()

    def _job(self, context: "Context") -> "Job":
        raise NotImplementedError

    def _reporting_failure(self, context: "Context") -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def _needs_a_pod(self, job: "Job") -> bool:
        return True

    def _result(self, context: "Context", job: "Job") -> Any:
        raise NotImplementedError

    def _in_pods(self, context: "Context", job: "Job") -> "PodRun":
        from airflow_compass.operators.kubernetes.launching import PodRun

        assert isinstance(self.runner, KubernetesRunner)
        self._pod_run = PodRun(self.runner, self, context, job, self._store)
        return self._pod_run

    def _connect_store(self, inherited: str | None = None) -> None:
        from airflow_compass.hooks.stores import store_options

        self.store_conn_id = self.store_conn_id or inherited or conf.get("compass", "store_conn_id", fallback=None)
        self._store = store_options(self.store_conn_id)
        use_store_options(self._store)

    def _open_run(self, reference: Any, argument: str) -> "RunFolder":
        """The run that an earlier task's output points to. A run's folder or URL also does."""
        from airflow_compass.store import find_run

        if isinstance(reference, list) and reference:
            reference = reference[0]
        known = reference if isinstance(reference, Mapping) else {"run": reference}
        if not isinstance(known.get("run"), str):
            raise InputError(f"{argument}= names no run. The task that it comes from failed, or its XCom was cleared.")
        self._connect_store(known.get("store_conn_id"))
        return find_run(known["run"])

    def _reference(self, job: "Job") -> dict[str, str]:
        return {"run": job.run} | ({"store_conn_id": self.store_conn_id} if self.store_conn_id else {})


@contextlib.contextmanager
def airflow_errors() -> Iterator[None]:
    """Spends no retries on what a retry cannot mend."""
    try:
        yield
    except CompassError as error:
        raise (AirflowException if error.retryable else AirflowFailException)(str(error)) from None
