"""Tables, messages and pages made from a run's results."""

from airflow_compass.report.page import write_html_report
from airflow_compass.report.table import score_table

__all__ = ["score_table", "write_html_report"]
