"""Moved to `notification`."""

from airflow_compass.report.notification import Notification


class Message(Notification):
    about = Notification.from_result
