"""Lost checks in JavaScript tests. It knows the usual ways to write them, and does not parse the language."""

import re
from collections.abc import Iterator

from airflow_compass.sandbox.javascript_jobs import missing_calls
from airflow_compass.sandbox.lost_checks import problems

_TEXT = re.compile(
    r"""//.*|/\*[\s\S]*?\*/|"(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+'|`(?:\\.|[^`\\])*+`"""
    r"|(?<=[(,=])\s?/(?:\\.|[^/\\\n])++/"
)
_FAILS = r"\bassert\w*|\bthrow\b|\bprocess\.exit|\breject\(|\bdone\(\w|\b(?:strict|deep)\w*Equal\("
_KEEPS_OUTCOME = re.compile(r"\breturn +\w|\bbreak\b|([\w$]+)(?:\+\+| *[+&|]?=(?![=>])|\.push\()")
_FUNCTION = re.compile(
    r"(?:\A|(?<=[;{}\n]))[ \t]*+(?:(?:async +)?function +([\w$]+) *\(([^()]*)\)"
    r"|(?:const|let|var) +([\w$]+) *= *(?:async *)?(?:function *)?\(([^()]*)\) *(?:=>)?)\s*\{"
)
_CATCH = re.compile(r"\s*catch\s*(?:\([^()]*\))?\s*\{")
_COMPARISON = re.compile(r"(?:\A|(?<=[;{}]))\s*+(?!(?:if|for|while|return)\b)([\w$.]+\([^;\n]*\) *[=!]==?[^;\n]*)")


def find(tests: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Yield the code of each lost check, with its problem."""
    script = _Script(tests)
    yield from script.uncalled_functions()
    yield from script.swallowed_failures()
    yield from script.printed_failures()
    yield from script.unused_results()


class _Script:
    def __init__(self, tests: tuple[str, ...]) -> None:
        whole = "\n".join(tests)
        self._source = "\n;".join(f"{test}\n{missing_calls(test, whole, '')}" for test in tests)
        # Without strings and comments, but with everything else in its place.
        self._code = _TEXT.sub(lambda match: " " * len(match[0]), self._source)
        self._ends: dict[int, int] = {}
        opened = []
        for bracket in re.finditer(r"[(){}]", self._code):
            if bracket[0] in "({":
                opened.append(bracket.end())
            elif opened:
                self._ends[opened.pop()] = bracket.end()
        self._functions = list(_FUNCTION.finditer(self._code))
        checking = [match[1] or match[3] for match in self._functions if re.search(_FAILS, self._inside(match))]
        self._fails = re.compile("|".join([_FAILS, *(rf"\b{re.escape(name)}\(" for name in checking)]))

    def uncalled_functions(self) -> Iterator[tuple[str, str]]:
        for match in self._functions:
            name, parameters, body = match[1] or match[3], (match[2] or match[4] or "").strip(), self._inside(match)
            has_cases = not parameters or re.search(rf"\b{re.escape(parameters)}\([^).]", body)
            is_used = len(re.findall(rf"(?<![\w$]){re.escape(name)}(?![\w$])", self._code)) > 1
            is_argument = self._code[: match.start()].rstrip().endswith((",", "(", "="))
            if has_cases and not is_used and not is_argument and self._fails.search(body):
                yield self._quote(match, self._end(match)), problems.NEVER_CALLED

    def swallowed_failures(self) -> Iterator[tuple[str, str]]:
        for match in re.finditer(r"\btry\s*\{", self._code):
            # A failed console.assert ends the tests at once, so `console.assert(false)` is never caught.
            body = re.sub(r"console\.assert\(false", "", self._inside(match))
            handler = _CATCH.match(self._code, self._end(match))
            if not handler or self._fails.search(self._inside(handler)):
                continue
            end = self._end(handler)
            check_ends = [check.end() for check in self._fails.finditer(body)]
            if check_ends or problems.PRINTED_FAILURE.search(self._quote(handler, end)):
                aftermath = body[max(check_ends, default=0) :] + self._inside(handler)
                if not self._is_kept(aftermath, end):
                    yield self._quote(match, end), problems.SWALLOWED
        for match in re.finditer(r"\.catch\(", self._code):
            handler_code = self._inside(match)
            if "console." in handler_code and not self._is_kept(handler_code, self._end(match)):
                yield self._quote(match, self._end(match)), problems.SWALLOWED

    def printed_failures(self) -> Iterator[tuple[str, str]]:
        problem = problems.ONLY_PRINTED.format("`assert`")
        for match in re.finditer(r"\bif\s*\(", self._code):
            start, end = self._end(match), self._end_of_branches(self._end(match))
            branches = self._code[start:end]
            is_verdict = "console." in branches and problems.VERDICT_WORD.search(self._source[start:end])
            if is_verdict and not self._is_kept(branches, end) and not self._is_checked(self._inside(match), end):
                yield self._quote(match, end), problem
        for match in re.finditer(r"\bconsole\.log\(", self._code):
            printed, end = self._inside(match), self._end(match)
            if re.search(r"[=!]==?", printed) and not self._is_checked(printed, end):
                yield self._quote(match, end), problem

    def unused_results(self) -> Iterator[tuple[str, str]]:
        for match in _COMPARISON.finditer(self._code):
            call_end = self._ends.get(self._code.index("(", match.start(1)) + 1, 0)
            is_compared = re.match(r" *[=!]=", self._code[call_end : match.end()])
            is_loop = re.search(r"\bfor *\([^;]*;\Z", self._code[max(match.start() - 200, 0) : match.start()])
            if is_compared and not self._fails.search(match[1]) and not re.search(r"[?&|]", match[1]) and not is_loop:
                yield self._source[match.start(1) : match.end()], problems.UNUSED_RESULT
        for match in self._functions:
            name, body = match[1] or match[3], self._inside(match)
            is_test = re.match(r"test|check|verify", name) and not self._fails.search(body)
            is_dropped = re.search(rf"(?:\A|[;{{}}]|\)\n)\s*(?:await )?{re.escape(name)}\(", self._code)
            if is_test and is_dropped and re.search(r"\breturn (?:false|[^;\n]*[=!]=)", body):
                yield self._quote(match, self._end(match)), problems.UNUSED_RESULT

    def _is_kept(self, code: str, end: int) -> bool:
        """Whether code fails, or leaves the outcome to what follows it."""
        changes = _KEEPS_OUTCOME.findall(code)
        return bool(self._fails.search(code)) or any(not name or self._is_checked(name, end) for name in changes)

    def _is_checked(self, expression: str, start: int) -> bool:
        """Whether a later check looks at a variable of the expression."""
        names = set(re.findall(r"(?<![\w$.])[A-Za-z_$][\w$]*+(?!\()", expression)) - {"true", "false", "JSON", "Math"}
        for match in re.finditer(r"\b(?:(if)\s*|assert[\w.]*|exit)\(|\b(?:exitCode|return)\b.*", self._code[start:]):
            end = self._ends.get(start + match.end(), start + match.end())
            is_check = not match[1] or self._fails.search(self._code, end, self._end_of_branches(end))
            if is_check and names.intersection(re.findall(r"[\w$]+", self._code[start + match.start() : end])):
                return True
        return False

    def _end_of_branches(self, start: int) -> int:
        """Return where an `if` statement ends, given where its condition does."""
        while branch := re.compile(r"\s*(?:(\{|if\s*\()|[^;\n]*;?)").match(self._code, start):
            start = self._end(branch) if branch[1] else branch.end()
            if otherwise := re.compile(r"\s*else\b").match(self._code, start):
                start = otherwise.end()
            elif not branch[0].endswith("("):
                break
        return start

    def _end(self, opening: re.Match[str]) -> int:
        """Return the place after the bracket that closes the one with which the match ends."""
        return self._ends.get(opening.end(), len(self._code))

    def _inside(self, opening: re.Match[str]) -> str:
        return self._code[opening.end() : self._end(opening) - 1]

    def _quote(self, match: re.Match[str], end: int) -> str:
        return self._source[match.start() : end]
