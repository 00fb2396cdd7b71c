"""Doing shards in several processes on this machine. A worker keeps its model loaded from one shard to the next."""

import contextlib
import logging
import multiprocessing
import os
import signal
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait

from airflow_compass.client.backend_pool import AccessFor, BackendPool
from airflow_compass.errors import CompassError, InputError
from airflow_compass.records import Access, Plan, PlannedModel
from airflow_compass.runners.gpus import free_gpus, visible_gpus
from airflow_compass.runners.shard_work import InProcess, Task
from airflow_compass.spec import ModelSpec
from airflow_compass.store import Location, RunFolder

log = logging.getLogger(__name__)

_SECONDS_TO_STOP = 30


@dataclass(frozen=True)
class Pool:
    access_for: AccessFor
    workers: int
    per_gpu: int
    alone: InProcess
    """For a single shard, which is not worth a process."""

    def __call__(self, run: RunFolder, plan: Plan, tasks: Sequence[Task], backends: BackendPool) -> None:
        if len(tasks) == 1 and not _gpus_for(plan, tasks[0]):
            self.alone(run, plan, tasks, backends)
            return
        needs = {_load(plan, task): _gpus_for(plan, task) for task in tasks if _gpus_for(plan, task)}
        gpus = visible_gpus() if needs else []
        for model, wanted in needs.items():
            if wanted > len(gpus):
                raise InputError(
                    f"Model {model!r} asks for {wanted} GPUs, and this machine shows {len(gpus)}. "
                    "Lower its resources.gpus (--hf-num-gpus), or check CUDA_VISIBLE_DEVICES."
                )
        waiting, workers = list(tasks), list[_Worker]()
        try:
            while waiting or workers:
                self._hand_out(run, plan, waiting, workers, gpus)
                ready = wait([worker.pipe for worker in workers]) if workers else []
                for worker in [own for own in workers if own.pipe in ready]:
                    if not worker.attend(self.access_for):
                        workers.remove(worker)
        finally:
            for worker in workers:
                worker.process.terminate()
            for worker in workers:
                worker.close()

    def _hand_out(
        self, run: RunFolder, plan: Plan, waiting: list[Task], workers: list["_Worker"], gpus: Sequence[str]
    ) -> None:
        for worker in [own for own in workers if own.task is None]:
            if task := next((own for own in waiting if _load(plan, own) == worker.load), None):
                waiting.remove(task)
                worker.give(task)
            else:
                workers.remove(worker)
                worker.close()
        for task in list(waiting):
            if len(workers) == self.workers:
                return
            taken = (gpu for worker in workers for gpu in worker.gpus)
            if (own := free_gpus(gpus, taken, _gpus_for(plan, task), self.per_gpu)) is not None:
                waiting.remove(task)
                workers.append(_Worker(run, _load(plan, task), own, min(self.workers, len(plan.shards))))
                workers[-1].give(task)


def _model_of(plan: Plan, task: Task) -> PlannedModel | None:
    """A judge that needs loading gets tasks of its own, so a task loads one model at most."""
    if "infer" in task.stages:
        return plan.models[task.shard.model]
    return plan.judge if plan.is_judged(task.shard) else None


def _gpus_for(plan: Plan, task: Task) -> int:
    return model.spec.resources.gpus if (model := _model_of(plan, task)) else 0


def _load(plan: Plan, task: Task) -> str | None:
    """The model that a task would leave in its worker's memory, or needs a GPU for."""
    model = _model_of(plan, task)
    return model.spec.name if model and (model.loads_weights or model.spec.resources.gpus) else None


class _Worker:
    def __init__(self, run: RunFolder, load: str | None, gpus: list[str], among: int) -> None:
        self._run, self.load, self.gpus = run, load, gpus
        self.task: Task | None = None
        context = multiprocessing.get_context("spawn")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=_serve, args=(theirs, str(run.location), gpus, among))
        self.process.start()
        theirs.close()

    def give(self, task: Task) -> None:
        self.task = task
        log.info("%s: given to process %s%s.", task.shard.label, self.process.pid, _on(self.gpus))
        # If it has died, `attend` finds out.
        with contextlib.suppress(OSError):
            self.pipe.send(task)

    def attend(self, access_for: AccessFor) -> bool:
        """Take its message: a model that it needs the key of, or None when it is done. Says whether it lives."""
        try:
            if (model := self.pipe.recv()) is None:
                self.task = None
                return True
            try:
                answer: Access | CompassError = access_for(model)
            except CompassError as error:
                answer = error
            self.pipe.send(answer)
        except (EOFError, OSError):
            self.close()
            if self.task and not self._run.problem(self.task.shard):
                problem = f"Its process ended with status {self.process.exitcode}, perhaps for lack of memory."
                self._run.write_problem(self.task.shard, problem)
            return False
        return True

    def close(self) -> None:
        self.pipe.close()
        self.process.join(_SECONDS_TO_STOP)
        self.process.kill()
        self.process.join()


def _on(gpus: Sequence[str]) -> str:
    return f" on GPU {','.join(gpus)}" * bool(gpus)


def _serve(pipe: Connection, location: str, gpus: list[str], among: int) -> None:
    if gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
    # Threads that outnumber the cores spend their time waiting for each other.
    os.environ.setdefault("OMP_NUM_THREADS", str(max((os.cpu_count() or 1) // among, 1)))
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # Ctrl-C reaches every process. Only the first acts on it, so that no worker is interrupted twice.
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.basicConfig(format="%(message)s")
    logging.getLogger("airflow_compass").setLevel(logging.INFO)

    def access_for(model: ModelSpec) -> Access:
        pipe.send(model)
        answer: Access | CompassError = pipe.recv()
        if isinstance(answer, CompassError):
            raise answer
        return answer

    run = RunFolder(Location.of(location))
    with (
        contextlib.suppress(EOFError, ConnectionError, KeyboardInterrupt),
        BackendPool(access_for, None, among) as backends,
    ):
        plan = run.plan()
        while True:
            InProcess()(run, plan, [pipe.recv()], backends)
            pipe.send(None)
