"""Makes `python -m airflow_compass` the `compass` command."""

import sys

from airflow_compass.cli import main

if __name__ == "__main__":
    sys.exit(main())
