"""Writes the script that runs a row's shell tests. Each call of a function of the program gets a shell of its own."""

import re
import shlex

from airflow_compass.sandbox.programs import Program

_FUNCTION = re.compile(r"^[ \t]*(?:function +([\w:.-]+)|([\w:.-]+) *\(\))", re.M)
_WORD = re.compile(r"[\w:.-]+")
_READ_VARIABLE = re.compile(r"\$\{?[#!]?([A-Za-z_]\w*)")
_ASSIGNED_VARIABLE = re.compile(r"\b([A-Za-z_]\w*)\+?=|\b(?:for|read(?: +-\w+)*) +([A-Za-z_]\w*)")
_SHELLS_OWN = re.compile(r"BASH\w*|LD_\w*|LC_\w*|PS\d|PATH|CDPATH|IFS|ENV|HOME|PWD|TMPDIR|RANDOM|SECONDS|LINENO|_\w*")
_RELIED_ON = ("test", "diff", "cmp", "grep", "echo", "printf", "exit", "return", "eval", "set", "trap", "false", "true")
# The shell reports no failure of a negation, nor of any check of a chain but the last.
_UNREPORTED_CHECK = re.compile(r"[ \t]*(?:! |(?:\[|test ).*&& *(?:\[|test ))[^|#;\\]*[^|#;\\&({\s]")

# The tests run in a subshell without descriptor 3, so that only their exit status can lead to a pass.
_SCRIPT = r"""
rm -f job
_in_program() { "$BASH" "$HOME/call" "$@"; }
_take_variables() {
    local _name _count _values
    while IFS= read -rd '' _name && IFS= read -rd '' _count; do
        [[ " $_returned " == *" $_name "* && $_name != *' '* && $_count =~ ^[0-9]+$ ]] || return 0
        _values=()
        (( 10#$_count == 0 )) || mapfile -d '' -n "$_count" _values
        local -n _target=$_name
        _target=("${_values[@]}")
        unset -n _target
    done <"$HOME/.variables"
}
_call() {
    local _status=0
    : >|"$HOME/.used"
    (export $_passed _; _in_program "$@") || _status=$?
    [[ -z $_returned ]] || _take_variables
    return $_status
}
_stop_at_failure() {
    (( BASH_SUBSHELL == _depth )) || return 0
    [[ ${FUNCNAME[1]} != _* && " $_inspected " != *" $(($1 - _first_line + 1)) "* ]] || return 0
    [[ ! $2 =~ ^(\(\(.*(\+\+|--|\+=)|let\ |return) ]] || return 0
    # Within a helper, only a check counts, and its last command is left to whoever calls it.
    [[ ${#FUNCNAME[@]} -le 2 || $2 =~ ^(\[|\(\(|test\ |false|assert|diff\ |cmp\ |grep\ ) ]] || return 0
    echo "Error: this test failed: $2" >&2
    exit 1
}
(
    exec 3>&-
    _in_program : || exit
    [[ -z $_returned ]] || _take_variables
    for _name in $_functions; do
        # The program may not stand in for a command that the tests rely on.
        if [[ $_name == "$_asked" ]] || ! type -t "$_name" >/dev/null; then
            eval "function $_name { _call $_name \"\$@\"; }"
        fi
    done
    _depth=$BASH_SUBSHELL
    set -E
    trap '_stop_at_failure $LINENO "$BASH_COMMAND"' ERR
    _first_line=$LINENO; eval "$_tests"
)
# Within a condition, such as `( ) || exit`, the shell would ignore the failures of the tests.
[ $? = 0 ] || exit 1
[[ -e .used || -z $_tests || -n $_returned || -z $_functions ]] && printf + >&3 || printf '?' >&3
"""
_CALL = r"""
_command=("$@")
set --
source "$HOME/program" >/dev/null </dev/null
"${_command[@]}"
_status=$?
for _name in $_returned; do
    declare -n _values=$_name
    [[ -z ${_values[*]+set} ]] || printf '%s\0' "$_name" "${#_values[@]}" "${_values[@]}"
done >|"$HOME/.variables"
exit $_status
"""


def bash_files(program: Program) -> dict[str, str]:
    """Return the files to put in the sandbox's folder. The shell is to run the one named "job"."""
    code, tests = "\n".join(program.parts), join_tests(program.tests)
    used_words = set(_WORD.findall(tests))
    functions = sorted({first or second for first, second in _FUNCTION.findall(code)} & used_words)
    asked = program.entry_point or (functions[0] if len(functions) == 1 else "")
    assigned = {first or second for first, second in _ASSIGNED_VARIABLE.findall(tests)}
    code_words = set(re.findall(r"\w+", code))
    # The program may set the variables that the tests only read, and read those that they set.
    returned = set(_READ_VARIABLE.findall(tests)) & code_words - assigned
    lines = tests.split("\n")
    settings = {
        "_tests": tests,
        "_functions": " ".join(name for name in functions if not name.startswith(("_", "-"))),
        "_asked": "" if asked in _RELIED_ON and not program.entry_point else asked,
        "_returned": " ".join(sorted(name for name in returned if not _SHELLS_OWN.fullmatch(name))),
        "_passed": " ".join(sorted(assigned & code_words)),
        # A command may fail if the tests go on to look at its status.
        "_inspected": " ".join(str(n) for n in range(1, len(lines) + 1) if _is_inspected(lines[n - 1 : n + 1])),
    }
    header = "".join(f"{name}={shlex.quote(value)}\n" for name, value in settings.items())
    call = f"_returned={shlex.quote(settings['_returned'])}\n{_CALL}"
    return {"job": header + _SCRIPT, "program": code, "call": call}


def _is_inspected(lines: list[str]) -> bool:
    return any("$?" in line and not line.startswith("_status=") for line in lines)


def join_tests(tests: tuple[str, ...]) -> str:
    """Join a list of tests so that each one must pass."""
    lines = []
    for position, test in enumerate(tests):
        is_last = position == len(tests) - 1
        if not is_last and re.search(r"\bexit\b", test) and not _FUNCTION.search(test):
            test = f"(\n_depth=$BASH_SUBSHELL\n{test}\n)"
        lines += [f"{line} || false" if _UNREPORTED_CHECK.fullmatch(line) else line for line in test.split("\n")]
        if not is_last and "$?" not in tests[position + 1].strip().partition("\n")[0] and _is_whole(test):
            lines.append('_status=$?; ((_status == 0)) || { echo "Error: a test failed" >&2; exit 1; }')
    script = "\n".join(lines)
    uncalled = [
        name
        for first, second in _FUNCTION.findall(script)
        for name in [first or second]
        if re.match(r"test_|run_test|check$", name) and len(re.findall(rf"\b{re.escape(name)}\b", script)) == 1
    ]
    return "\n".join([script, *uncalled]) if uncalled else script


def _is_whole(test: str) -> bool:
    """Whether a test of a list ends with a command, and is not one line of something longer."""
    return not re.search(r"(?:\b(?:do|then|else|in)|[\\|&({]|;;)\s*\Z", test[-200:]) and bool(test.strip())
