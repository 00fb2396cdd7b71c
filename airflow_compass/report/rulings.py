"""Moved to `gate_rules`."""

from airflow_compass.report.gate_rules import Hold
from airflow_compass.report.gate_rules import explain_holds as rulings_of
from airflow_compass.report.gate_rules import explain_rule as ruling

__all__ = ["Hold", "ruling", "rulings_of"]
