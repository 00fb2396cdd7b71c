"""Asking another evaluation tool, in a process of its own and perhaps in another environment."""

import json
import logging
import os
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from airflow_compass.errors import InputError, UnavailableError
from airflow_compass.redaction import redact

log = logging.getLogger(__name__)

_MAIN = Path(__file__).with_name("inside") / "main.py"
_INSTALL = {
    "opencompass": "Install it in an environment of its own, as docs/bridges.md shows,",
    "lm_eval": "Install it with pip install 'airflow-compass[lm-eval]', or in an environment of its own,",
}
_LAST_OUTPUT = 2000


def call(tool: str, action: str, **arguments: Any) -> dict[str, Any]:
    python = _interpreter(tool)
    with tempfile.TemporaryDirectory() as folder:
        request, reply = Path(folder, "request.json"), Path(folder, "reply.json")
        request.write_text(json.dumps({"tool": tool, "action": action, "arguments": arguments}))
        # The order of a set decides the order of some tasks' options.
        variables = os.environ | {"PYTHONHASHSEED": "0"}
        if python != sys.executable:
            variables.pop("PYTHONPATH", None)
        try:
            ended = subprocess.run(
                [python, _MAIN, request, reply],
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                check=False,
            )
        except OSError as error:
            raise InputError(f"{_variable(tool)} names {python}, which cannot be run: {error.strerror}.") from None
        output = redact(ended.stdout.decode(errors="replace")[-_LAST_OUTPUT:]).strip()
        if not reply.exists():
            raise UnavailableError(f"{python} ended with status {ended.returncode} before {tool} answered. {output}")
        answer: dict[str, Any] = json.loads(reply.read_bytes())
    if "error" not in answer:
        return answer
    if "network" not in answer:
        raise InputError(redact(answer["error"]))
    log.warning("The last output of %s:\n%s", tool, output)
    kind = UnavailableError if answer["network"] else InputError
    raise kind(redact(f"{tool} failed in {python}: {answer['error']}"))


def _variable(tool: str) -> str:
    return f"COMPASS_{tool.upper()}_PYTHON"


def _interpreter(tool: str) -> str:
    if named := os.environ.get(_variable(tool)):
        return str(Path(named).expanduser())
    if find_spec(tool) is None:
        raise InputError(f"{tool} is not installed. {_INSTALL[tool]} and set {_variable(tool)} to that one's python.")
    return sys.executable
