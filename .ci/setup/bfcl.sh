#!/usr/bin/env bash
# The package of BFCL's authors, in an environment of its own. tests/bfcl/conftest.py looks for it here.
# Its multi-turn classes need only mpmath, of the thirty packages that it asks for.
set -euo pipefail

environment="${XDG_CACHE_HOME:-$HOME/.cache}/airflow-compass/bfcl"

python3 -m venv "$environment"
"$environment/bin/python" -m pip install --quiet --no-deps bfcl-eval==2026.3.23 mpmath==1.3.0
