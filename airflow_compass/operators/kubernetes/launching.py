"""Seeing one job through: in a new pod or a rejoined one, and in another if the cluster takes that away."""

import contextlib
import copy
import pkgutil
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from airflow_compass.errors import CompassError, InputError, UnavailableError
from airflow_compass.filesystems import StoreOptions
from airflow_compass.hooks import access_for
from airflow_compass.operators.compat import AirflowTaskTimeout
from airflow_compass.operators.kubernetes import endings, manifest
from airflow_compass.operators.kubernetes.pod_operator import Launch, StagePod
from airflow_compass.operators.kubernetes.runner import KubernetesRunner
from airflow_compass.operators.kubernetes.silence import watching
from airflow_compass.runners.inputs import store_inputs
from airflow_compass.runners.jobs import Job
from airflow_compass.runners.receipts import Receipts
from airflow_compass.spec import ModelSpec
from airflow_compass.spec.models import Resources
from airflow_compass.version import __version__

EVENT_KEY = "compass"
_HOURS = 3600
_DEFAULTS = {
    "cmds": ["python", "-m", "airflow_compass.runners.worker"],
    "schedule_timeout_seconds": 24 * _HOURS,
    "startup_timeout_seconds": _HOURS,
    "logging_interval": 15,
}
_ADDRESS = ("base_url", "api_version")
# Plan fingerprints each checkpoint, so it must see what each model's pod would.
_SEEN_BY_PLAN = ("volumes", "volume_mounts", "env_vars", "env_from")


class PodRun:
    def __init__(self, runner: KubernetesRunner, task: Any, context: Any, job: Job, store: StoreOptions) -> None:
        self._runner, self._task, self._context, self._store = runner, task, context, store
        self._models = _models_of(job)
        self._keys = {model.name: asdict(access_for(model)) for model in self._models if model.conn_id}
        addresses = {name: {key: own.pop(key) for key in _ADDRESS} for name, own in self._keys.items()}
        inputs = store_inputs(job.spec, job.folder) if job.spec and job.inputs is None else job.inputs
        self._job = job.model_copy(update={"addresses": addresses, "inputs": inputs})
        self._operator: Any = None
        self._killed = False

    def start(self, preemptions: int = 0) -> None:
        self._job.file.write(self._job.model_dump_json(exclude_defaults=True).encode())
        while not self._see_through(preemptions, lambda: self._operator.execute(self._context)):
            preemptions += 1

    def resume(self, event: dict[str, Any]) -> None:
        preemptions = event[EVENT_KEY]["preemptions"]

        def reenter() -> None:
            self._operator.launch.created = True
            self._operator.trigger_reentry(self._context, event)

        if not self._see_through(preemptions, reenter, event):
            self.start(preemptions + 1)

    def kill(self) -> None:
        self._killed = True
        if self._operator:
            self._operator.on_kill()

    def remove_leftovers(self) -> None:
        """For a try that finds its work done, perhaps by a pod that outlived its worker."""
        operator = self._build(0)
        try:
            namespace = operator.build_pod_request_obj(self._context).metadata.namespace
            operator.remove_leftovers(namespace, self._context, keep_live=False)
        except Exception as error:
            self._task.log.warning("Could not look for an earlier try's pod: %s", error)

    def _see_through(self, preemptions: int, step: Callable[[], None], event: dict[str, Any] | None = None) -> bool:
        """False if the pod was preempted. Deferring and Airflow's timeout pass through, as they are no `Exception`."""
        self._operator, cause = self._build(preemptions, event), None
        with self._watching() as silent:
            try:
                step()
            except Exception as error:
                if isinstance(error, CompassError) or not self._operator.launch.created:
                    raise
                cause = error
        pod, timeout = self._operator.launch.final, self._task.execution_timeout
        if Receipts(self._receipt_key(event)).is_done():
            return True
        if timeout and time.time() >= (self._context["ti"].start_date + timeout).timestamp() - 1:
            raise AirflowTaskTimeout(f"The pod did not finish within the task's execution_timeout of {timeout}.")
        if silent.is_set():
            raise UnavailableError("The pod stopped writing its heartbeat, and was deleted.")
        if not (how := endings.preemption(pod)):
            raise endings.failure(pod, cause)
        if self._killed or preemptions >= self._runner.max_preemptions:
            raise UnavailableError(f"The pod was taken away ({how}), after {preemptions} earlier relaunches.")
        self._task.log.warning("The pod was taken away (%s). Launching another, which costs no retry.", how)
        return False

    def _receipt_key(self, event: dict[str, Any] | None) -> Any:
        """A Connection edited while the task was deferred changes this job, but not the one that the pod has."""
        return self._job.file.parent / event[EVENT_KEY]["job"] if event else self._job.file

    def _watching(self) -> contextlib.AbstractContextManager[threading.Event]:
        if self._job.stage != "infer" or self._operator.deferrable:
            return contextlib.nullcontext(threading.Event())
        run = self._job.folder
        shard = run.plan().shard(self._job.shard or "")
        return watching(run, shard, self._models[0].stall_timeout, self._delete_pod)

    def _delete_pod(self) -> None:
        metadata = self._operator.pod.metadata
        self._operator.client.delete_namespaced_pod(metadata.name, metadata.namespace, grace_period_seconds=1)

    def _build(self, preemptions: int, event: dict[str, Any] | None = None) -> Any:
        runner, job = self._runner, self._job
        base = pkgutil.resolve_name(runner.operator) if isinstance(runner.operator, str) else runner.operator
        # The trigger hands this back in its event.
        state = {"job": self._receipt_key(event).name, "run": job.run, "preemptions": preemptions}
        try:
            options = manifest.typed_options(_DEFAULTS | copy.deepcopy(runner.pod_options))
            for model in self._models:
                own = {key: value for key, value in model.pod.items() if job.stage != "plan" or key in _SEEN_BY_PLAN}
                options = manifest.merged_options(options, manifest.typed_options(own))
            if job.stage == "gate":
                # Airflow may fail a deferred task whose pod ends very soon, and a gate has no retry.
                options["deferrable"] = False
            operator = type(base.__name__, (StagePod, base), {})(
                **options,
                task_id=self._task.task_id,
                execution_timeout=self._task.execution_timeout,
                # Kubernetes would expand $(NAME).
                arguments=[__version__, str(job.file).replace("$", "$$")],
                trigger_kwargs={EVENT_KEY: state},
                log_pod_spec_on_failure=False,
            )
        except (TypeError, ValueError) as error:
            raise InputError(f"The pod operator refuses the runner's options or a model's pod: {error}") from None
        operator.render_template_fields(self._context, self._task.get_template_env())
        secrets = {} if runner.secret_name else {"store": self._store, "models": self._keys}
        operator.launch = Launch(job.file.name, partial(self._adjust, secrets), Receipts(job.file).start_try, secrets)
        return operator

    def _adjust(self, secrets: dict[str, Any], pod: Any) -> None:
        job = self._job
        cache_dir = job.spec.cache_dir if job.spec else job.folder.plan().cache_dir
        manifest.require_reachable(pod, filter(None, (job.run, cache_dir)))
        resources = self._models[0].resources if self._models and job.stage != "plan" else None
        if job.stage != "infer" and resources == Resources():
            resources = None
        manifest.set_resources(pod, resources, self._runner.gpu_resource)
        manifest.add_environment(pod, self._runner.secret_name)
        if any(secrets.values()):
            manifest.mount_secret(pod)


def _models_of(job: Job) -> Sequence[ModelSpec]:
    """Those whose keys the job needs."""
    return list(filter(None, (*job.spec.models, job.spec.judge) if job.spec else [job.model_spec()]))
