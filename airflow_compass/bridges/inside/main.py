"""python main.py REQUEST_FILE REPLY_FILE"""

import json
import sys
import traceback
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

_SERIES = {"opencompass": "0.5.", "lm_eval": "0.4."}
_OLDEST_PATCH = {"opencompass": 3, "lm_eval": 13}


def answer(tool: str, action: str, arguments: dict[str, Any]) -> dict[str, Any]:
    found, series, oldest = version(tool), _SERIES[tool], _OLDEST_PATCH[tool]
    patch = found.removeprefix(series).partition(".")[0]
    # The interfaces that the bridge uses are the tool's internal ones.
    if not (found.startswith(series) and patch.isdigit() and int(patch) >= oldest):
        sys.exit(f"the bridge needs {tool} {series}x, from {series}{oldest} on, but {sys.executable} has {found}.")
    return {"version": found, **getattr(import_module(f"in_{tool}"), action)(**arguments)}


def _as_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


if __name__ == "__main__":
    try:
        reply = answer(**json.loads(Path(sys.argv[1]).read_bytes()))
    except SystemExit as refusal:
        reply = {"error": str(refusal.code)}
    except Exception as error:
        traceback.print_exc()
        reply = {"error": f"{type(error).__name__}: {error}", "network": isinstance(error, ConnectionError)}
    Path(sys.argv[2]).write_text(json.dumps(reply, default=_as_json))
