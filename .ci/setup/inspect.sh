#!/usr/bin/env bash
# Inspect and its benchmarks, in an environment of their own. tests/support/inspect_env.py looks for it here.
set -euo pipefail

environment="${XDG_CACHE_HOME:-$HOME/.cache}/airflow-compass/inspect"
requirements="$(dirname "$0")/inspect.txt"

if ! cmp -s "$requirements" "$environment/installed.txt"; then
    python3 -m venv --clear "$environment"
    "$environment/bin/python" -m pip install --quiet --no-deps --no-compile --requirement "$requirements"
    # This compiles the small part that is used.
    env -u PYTHONDONTWRITEBYTECODE "$environment/bin/python" -c 'import inspect_ai, inspect_evals._registry, openai'
    cp "$requirements" "$environment/installed.txt"
fi
