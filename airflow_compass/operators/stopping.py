"""Stopping a stage that runs in the Airflow worker. At a SIGTERM, Airflow only calls the operator's `on_kill`."""

import contextlib
import ctypes
import os
import signal
import threading
from collections.abc import Iterator


class TaskStopped(BaseException):
    """Airflow has told the task to stop. It is no `Exception`, so the stages save their replies and let it through."""

    def __str__(self) -> str:
        return "The task was told to stop. Finished replies are saved."


def stop_thread(thread_id: int) -> None:
    """Raise `TaskStopped` in a thread. Airflow's signal handler runs in the very thread that executes the task."""
    if thread_id == threading.get_ident():
        raise TaskStopped
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread_id), ctypes.py_object(TaskStopped))


@contextlib.contextmanager
def guarded_task() -> Iterator[None]:
    """See to it that the task's process ends with its supervisor, and all that it starts ends with it."""
    from airflow_compass.runners.guard import guard_for_life, guarded

    if _has_own_process():
        guard_for_life(launcher=os.getppid())
    with guarded():
        yield


@contextlib.contextmanager
def killed_unless_it_stops() -> Iterator[None]:
    """Kill the task's process if the block goes on after a SIGTERM or its `execution_timeout`, as native code may."""
    from airflow_compass.runners.guard import guard_for_life

    if not _has_own_process():
        yield
        return
    guard = guard_for_life(launcher=os.getppid())
    try:
        with guard.enforcing([signal.SIGTERM, signal.SIGALRM]):
            yield
    finally:
        # The task's callbacks may take their time.
        guard.spare()


def _has_own_process() -> bool:
    """False under `dag.test()`, which runs each task inside the user's own program."""
    from airflow.sdk.execution_time import comms, task_runner

    is_supervised = isinstance(getattr(task_runner, "SUPERVISOR_COMMS", None), comms.CommsDecoder)
    return is_supervised and threading.current_thread() is threading.main_thread()
