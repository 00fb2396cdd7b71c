"""What programs are written against: importable names, their parameters, flags and spec keys."""

import importlib
import inspect
import re
import subprocess
import sys

MODULES = ("", ".operators", ".hooks", ".notifications")
CATALOG_NAMES = ("Entry", "GitHub")
COMMANDS = (
    *("run", "summary", "samples", "compare", "import", "leaderboard", "cache size", "cache prune"),
    *("datasets list", "datasets show", "datasets fetch", "datasets check"),
)


def surface():
    """Each item as one line of text."""
    return sorted({*_names(), *_flags(), *_spec_keys()})


def _names():
    modules = [importlib.import_module(f"airflow_compass{suffix}") for suffix in MODULES]
    names = [(module, name) for module in modules for name in module.__all__]
    names += [(importlib.import_module("airflow_compass.datasets"), name) for name in CATALOG_NAMES]
    for module, name in names:
        value = getattr(module, name)
        yield f"{module.__name__}.{name}"
        if callable(value):
            yield from (f"{module.__name__}.{name}({parameter})" for parameter in _parameters(value))


def _parameters(value):
    if inspect.isclass(value):
        ours = [base for base in value.__mro__ if base.__module__.startswith("airflow_compass")]
        functions = [vars(base)["__init__"] for base in ours if "__init__" in vars(base)]
    else:
        functions = [value]
    for function in functions:
        for name, parameter in inspect.signature(function).parameters.items():
            if name != "self" and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
                yield name


def _flags():
    for command in COMMANDS:
        text = subprocess.check_output([sys.executable, "-m", "airflow_compass", *command.split(), "--help"], text=True)
        usage = text.partition("\n\n")[0]
        options = "\n".join(line.strip().partition("  ")[0] for line in text.splitlines() if line.startswith("  -"))
        yield from (f"compass {command} {flag}" for flag in re.findall(r"(?<![\w-])--?[a-z][\w-]*", usage + options))


def _spec_keys():
    from airflow_compass import Spec

    schema = Spec.model_json_schema()

    def keys(node, place):
        if "$ref" in node:
            node = schema["$defs"][node["$ref"].rpartition("/")[2]]
        yield from (f"{place} = {value}" for value in node.get("enum", ()))
        for name, inner in node.get("properties", {}).items():
            yield f"{place}.{name}"
            yield from keys(inner, f"{place}.{name}")
        for inner in [*node.get("anyOf", ()), node.get("items")]:
            if inner:
                yield from keys(inner, place)

    return keys(schema, "spec")
