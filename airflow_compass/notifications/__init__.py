"""Airflow notifiers that announce an evaluation's verdict. Pass them to `EvalTaskGroup` as `notifiers`."""

from airflow_compass.notifications.lark import LarkNotifier

__all__ = ["LarkNotifier"]
