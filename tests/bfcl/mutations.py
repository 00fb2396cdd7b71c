"""Seeded replies near a BFCL sample's right one: some still right, most wrong in one small way."""

import json
import random

from airflow_compass.scoring.bfcl.calls import expected_calls
from airflow_compass.scoring.bfcl.examples import candidate_arguments

ODD_VALUES = [None, "", " ", [], {}, [[]], [{}], [""], 0, 1, 0.0, 1.0, True, False, "true", "None", "[]", "{}", "0"]
SOURCE_PIECES = [*" ,:;\"'[]{}()<>.\nLfn0-", "  ", "new ", "true", "1.5", "e2", "[1], ", "}}", "put(", "add("]


def mutated_calls(sample, rng: random.Random):
    calls = [{"name": call.name, "arguments": _some_right_arguments(call, rng)} for call in expected_calls(sample)]
    for _ in range(rng.choice([0, 1, 1, 1, 1, 2])):
        if calls:
            _mutate_calls(calls, sample, rng)
    rng.shuffle(calls)
    return calls


def _some_right_arguments(call, rng):
    arguments = {}
    for name in call.accepted:
        parameter = call.parameter(name)
        if parameter and (call.needs(name) or rng.random() < 0.5):
            candidates = list(candidate_arguments(parameter)) or [None]
            if rng.random() < 0.95:
                candidates = [each for each in candidates if not parameter.fault(each)] or candidates
            arguments[name] = rng.choice(candidates)
            if call.language != "python" and rng.random() < 0.3:
                arguments[name] = _respelled(arguments[name], rng)
    return arguments


def _mutate_calls(calls, sample, rng):
    call, tool = rng.choice(calls), rng.choice(sample.tools)
    arguments = call["arguments"]
    name = rng.choice([*arguments] or ["extra"])
    match rng.randrange(20):
        case 0:
            calls.remove(call)
        case 1:
            calls.append(call)
        case 2:
            call["name"] = rng.choice([tool["name"], call["name"].upper(), call["name"].rpartition(".")[2]])
        case 3 | 4:
            arguments.pop(name, None)
        case 5 | 6:
            name, schema = rng.choice([*tool["parameters"]["properties"].items(), ("extra", {})])
            arguments[name] = schema.get("default", rng.choice(ODD_VALUES))
        case 7:
            arguments[name] = rng.choice(calls)["arguments"].get(name)
        case _ if sample.row["language"] != "python" and isinstance(arguments.get(name), str) and rng.random() < 0.8:
            name = max(arguments, key=lambda key: len(str(arguments[key])) * rng.random())
            arguments[name] = _mistyped(str(arguments[name]), rng)
        case _:
            arguments[name] = _mutated(arguments.get(name), rng)


def _mutated(value, rng):
    others = [rng.choice(ODD_VALUES), [value], json.dumps(value)]
    if isinstance(value, bool):
        near = [not value, int(value), float(value), str(value)]
    elif isinstance(value, int | float):
        near = [float(value), int(value), value + 1, -value, bool(value), value * 1.0000001]
    elif isinstance(value, str):
        near = [value.upper(), value.replace(" ", "_"), f"{value}.", f"'{value}'", value.replace("'", '"'), list(value)]
        near += [value[1:], _mistyped(value, rng), f"{value}\t", f"*{value}^/"]
    elif isinstance(value, list) and value:
        position = rng.randrange(len(value))
        changed = [*value[:position], _mutated(value[position], rng), *value[position + 1 :]]
        near = [changed, changed, changed, value[::-1], value[1:], value * 2, value[0]]
        near.append([int(item) if isinstance(item, float) else item for item in value])
    elif isinstance(value, dict) and value:
        key = rng.choice([*value])
        changed = value | {key: _mutated(value[key], rng)}
        without = {other: item for other, item in value.items() if other != key}
        near = [changed, changed, without, value | {"extra": 1}, without | {key.upper(): value[key]}]
    else:
        near = others
    return rng.choice(near if rng.random() < 0.75 else others)


def _mistyped(text, rng):
    position = rng.randint(0, len(text))
    return text[:position] + rng.choice(["", *SOURCE_PIECES]) + text[position + rng.randint(0, 1) :]


def _respelled(source, rng):
    """Return another way in which a programmer might write a value of Java or JavaScript."""
    if not isinstance(source, str):
        return source
    spellings = [source.replace('"', "'"), source.replace('"', ""), f'"{source}"', f"'{source}'", f" {source} "]
    spellings += [source.replace(", ", ",\n"), source.replace("{{", "{ {").replace("}}", "} }"), source.rstrip("Lf")]
    spellings += [source.removesuffix(".0"), f"[{source}]", source.replace("<>", "<String>")]
    if source.startswith("["):
        spellings += [f"new Array({source[1:-1]})", f"[{source}, {source}]", f"new Array({source})"] * 2
    if source.startswith("new ArrayList"):
        items = source.partition("asList(")[2][:-2].split(", ")
        spellings += ["new ArrayList<>() {{ " + " ".join(f"add({item});" for item in items) + " }}"] * 6
    if source.startswith("new "):
        spellings += ["new ArrayList<>()", "new HashMap<>()", "new int[] { }"]
    return rng.choice(spellings)
