"""Lost checks in shell tests. It knows the usual ways to write them, and does not parse the language."""

import re
from collections.abc import Iterator

from airflow_compass.sandbox.bash_jobs import join_tests
from airflow_compass.sandbox.lost_checks import problems

_STRING = r"""'[^']*'|"(?:\\.|\$\([^()]*\)|[^"\\])*+\""""
_COMMENT = re.compile(rf"({_STRING})|(?<!\S)#.*")
_PRINTING = re.compile(rf"(?<![(`])\b(?:echo|printf)\b(?:{_STRING}|>&\d|[^;&|\n])*+")
_FUNCTION = re.compile(r"^([ \t]*)(?:function +)?([\w:.-]+) *(?:\(\))?\s*\{(.*;\s*(?=\})|[\s\S]*?^\1(?=\}))", re.M)
_IF = re.compile(r"\bif\s((?:(?!\bif\s)[\s\S])*?)\bthen\b((?:(?!\bif\s)[\s\S])*?)\bfi\b")
_CHAIN = re.compile(r"^(?![ \t]*(?:if|elif|while|until)\b)(.+?)((?:&&|\|\|)\s*(?:\{[^}]*\}|[^\[\s]).*)(?=\n|\Z)", re.M)
_CHECK = r"(?<![\w$-])(?:\[\[? |\(\( |test |grep |diff |cmp )"
_FAILS = r"\b(?:exit|return)\b(?! +0)|\bfalse\b"
_CHANGED_VARIABLE = re.compile(r"(\w+)(?:\+?=|\+\+)")


def find(tests: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Yield the code of each lost check, with its problem."""
    script = _COMMENT.sub(r"\1", join_tests(tests)).replace("\\\n", " ")
    functions = {match[2]: match[3] for match in _FUNCTION.finditer(script)}
    for name, body in functions.items():
        is_used = len(re.findall(rf"(?<![\w-]){re.escape(name)}(?![\w-])", script)) > 1
        calls = [rf"\b{re.escape(other)} " for other, code in functions.items() if re.search(_CHECK, code)]
        # A helper that waits for its cases loses none.
        if not is_used and re.search("|".join([_CHECK, *calls]), body) and not re.search(r"\$\{?[1-9@*?]", body):
            yield name, problems.NEVER_CALLED
    for match in [*_CHAIN.finditer(script), *_IF.finditer(script)]:
        if _only_prints(match, functions):
            yield match[0], problems.ONLY_PRINTED.format("`|| exit 1`")


def _only_prints(match: re.Match[str], functions: dict[str, str]) -> bool:
    """Whether the branches of a condition report on it, and nothing makes the tests fail."""
    condition, branches, rest = match[1], match[2], match.string[match.end() :]
    if condition.count("$(") > condition.count(")"):
        # What it prints is a value.
        return False
    branches += "".join(f"\n{functions[word]}" for word in re.findall(r"[\w:.-]+", branches) if word in functions)
    printed, commands = " ".join(_PRINTING.findall(branches)), _PRINTING.sub("", branches)
    compares_output = re.search(_CHECK, condition) and re.search(r"\$\((?!\()|`", condition)
    is_ignored = not re.sub(r"&&|\|\||\btrue\b|\belse\b|[\s:;{}]", "", commands)
    if not problems.VERDICT_WORD.search(printed) and not (compares_output and is_ignored):
        return False
    if re.search(_FAILS, commands) or re.search(_CHECK, commands) or re.match(r"[\s;]*exit [1-9]", rest):
        return False
    # With `&&` alone, the line fails where the condition does. That counts at the end of a test or a function.
    if match.re is _CHAIN and "||" not in match[2] and re.match(r"\s*(?:\Z|\}|.*\$\?)", rest):
        return False
    # An `exit 0` leaves the failure to what follows.
    if re.search(r"\b(?:exit|return|break|continue)\b", commands) and re.search(_FAILS, rest):
        return False
    names = _CHANGED_VARIABLE.findall(commands) + re.findall(r"\$\{?#?([A-Za-z_]\w*|\d)", condition)
    return not _is_checked(names, rest)


def _is_checked(names: list[str], script: str) -> bool:
    """Whether one of the variables decides how the script ends."""
    conditions = [match[1] for match in _IF.finditer(script) if re.search(_FAILS, match[2])]
    conditions += [match[1] for match in _CHAIN.finditer(script) if re.search(_FAILS, match[2])]
    plain = re.split(r"[;\n]", _CHAIN.sub("", _IF.sub("", script)))
    conditions += [line for line in plain if re.match(r"\s*(?:\[|\(\((?!.*\+)|test |exit |return )", line)]
    last_line = script.rstrip().rpartition("\n")[2]
    if "&&" in last_line and "||" not in last_line:
        conditions.append(last_line)
    return any(re.search(rf"\b{name}\b", condition) for name in names for condition in conditions)
