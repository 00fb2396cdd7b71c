"""The operator that starts a run."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from airflow_compass.digest import digest
from airflow_compass.operators.base import StageOperator
from airflow_compass.operators.compat import conf
from airflow_compass.operators.dag_files import dag_folder, with_outputs_beside_the_archive
from airflow_compass.operators.publishing import note_origin, update_leaderboard
from airflow_compass.operators.shards import require_compare_task
from airflow_compass.operators.templating import render_text
from airflow_compass.redaction import conceal
from airflow_compass.settings import default_work_dir

if TYPE_CHECKING:
    from airflow.sdk import Context

    from airflow_compass.runners.jobs import Job
    from airflow_compass.spec import SpecSource

_TAG_DIGITS = 10


class PlanOperator(StageOperator):
    """Checks the spec, models and data, and returns one small reference for each shard, to `.expand()` over.

    :param spec: A path from the DAG file's folder, a dict or a `Spec`. Read when the task runs. A `.py` file is an
        OpenCompass config. (templated)
    :param models: Merged by name into the spec's models. (templated)
    :param work_dir: Overrides the spec's, which overrides `[compass] work_dir`. (templated)
    :param store_conn_id: The Connection of the object store. Later tasks learn it from this one's output.
    :param runner: Where the stage runs. Default: on the worker. Every operator takes this.
    """

    template_fields: Sequence[str] = ("spec", "models", "work_dir")
    _STAGE = "plan"

    def __init__(
        self,
        *,
        spec: "SpecSource",
        models: Sequence[Mapping[str, Any]] | None = None,
        work_dir: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if group := self.get_closest_mapped_task_group():
            raise ValueError(
                f"{self.task_id} is inside the expanded task group {group.group_id!r}, where Airflow cannot expand "
                "its shards again, so none would run. Use one evaluation, and give it all the models: models= takes "
                "a list that a task returns. Or trigger one DAG run for each item."
            )
        # Airflow stores and shows template fields, so a literal key is masked now, and refused when the task runs.
        self.spec = conceal(_as_data(spec))
        self.models = conceal(models)
        self.work_dir = conceal(_as_data(work_dir))

    def render_template(self, content: Any, context: "Context", jinja_env: Any = None, seen_oids: Any = None) -> Any:
        # A whole spec or list of models may be one template, whose text native rendering turns into data.
        if isinstance(content, str) and content is not self.spec and content is not self.models:
            return render_text(content, context, jinja_env or self.get_template_env())
        return super().render_template(content, context, jinja_env, seen_oids)

    def _job(self, context: "Context") -> "Job":
        from airflow_compass.opencompass.configs import load_spec_or_config
        from airflow_compass.runners.jobs import Job
        from airflow_compass.stages.plan.reuse import may_plan_again
        from airflow_compass.store import WorkDir

        spec = load_spec_or_config(self.spec, dag_folder=dag_folder(self.dag.fileloc), models=self.models or ())
        spec = with_outputs_beside_the_archive(spec, self.dag.fileloc)
        self._connect_store()
        work_dir, tag = WorkDir(self.work_dir or spec.work_dir or default_work_dir()), self._tag(context)
        run = work_dir.tagged(tag)
        if run is None or not may_plan_again(run, spec):
            run = work_dir.new_run(tag)
        note_origin(run, context)
        most_shards = conf.getint("core", "max_map_length", fallback=1024)
        return Job(stage="plan", run=str(run.location), spec=spec, most_shards=most_shards)

    def _result(self, context: "Context", job: "Job") -> list[dict[str, str]]:
        from airflow_compass.stages.plan.gates import gate_outlook

        plan = job.folder.plan()
        shards = plan.shards
        if any(map(plan.compares, shards)):
            require_compare_task(self)
        update_leaderboard(job.folder)
        self.log.info("Planned %d shards in %s", len(shards), job.run)
        for outlook in gate_outlook(plan):
            self.log.info("%s", outlook)
        return [self._reference(job) | {"shard": shard.id, "label": shard.label} for shard in shards]

    def _tag(self, context: "Context") -> str:
        """The same at every try, so that a cleared plan finds its folder, but not for a new run with an old id."""
        place = (self.dag_id, context["run_id"], self.task_id, context["ti"].map_index)
        return digest(*place, context["dag_run"].run_after.timestamp())[:_TAG_DIGITS]


def _as_data(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.model_dump(exclude_unset=True) if hasattr(type(value), "model_dump") else value
