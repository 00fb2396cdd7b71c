apiVersion: v2
name: airflow-compass
description: What Airflow needs to run evaluations in pods. Install it beside the official Airflow chart.
type: application
version: 0.2.0
appVersion: "0.2.0"
