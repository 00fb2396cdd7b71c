"""What a dry run found, as a table."""

from collections.abc import Sequence

from airflow_compass.report.spending import amount
from airflow_compass.report.table import aligned
from airflow_compass.stages.infer.forecast import Forecast

_HEADER = ("model", "dataset", "requests", "cached", "to send", "cost at most")


def forecast_table(forecasts: Sequence[Forecast]) -> str:
    costs = [own.most_cost for own in forecasts if own.most_cost is not None]
    requests, cached = sum(own.requests for own in forecasts), sum(own.cached for own in forecasts)
    total = Forecast("total", "", requests, cached, sum(costs) if costs else None)
    return "\n".join(aligned([_HEADER, *map(_cells, [*forecasts, total])], 2))


def _cells(own: Forecast) -> tuple[str, ...]:
    cached = f"{own.cached} ({100 * own.cached // own.requests}%)"
    return own.model, own.dataset, str(own.requests), cached, str(own.requests - own.cached), amount(own.most_cost)
