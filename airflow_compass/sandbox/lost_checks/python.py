"""Lost checks in Python tests."""

import ast
import re
from collections.abc import Iterable, Iterator

from airflow_compass.sandbox.lost_checks import problems
from airflow_compass.sandbox.python_jobs import (
    called_name,
    catches_failures,
    is_test_class,
    outer_statements,
    parse_tests,
    required_parameters,
    walk,
)

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_FAILING_CALL = re.compile(r"assert\w*|fail|raises|_?exit|quit")
_PRINTING_CALLS = ("print", "write", "info", "warning", "error")
_DEFERRING_CALLS = ("map", "submit", "apply_async", "create_task", "ensure_future")
_CALLED_BY_RUNNER = re.compile(r"(?:async)?(?:set_?up|tear_?down)\w*|runTest|load_tests|__\w+__", re.I)
_TEST_NAME = re.compile(r"test|check|verify|^main$")

_ALWAYS_TRUE = "does not test what it seems to. Write `assert result == expected, message`, without outer brackets."
_NOT_COLLECTED = "holds tests that no runner collects. Name it Test..., without `__init__`, or derive it from TestCase."
_HIDDEN = "is hidden by a later definition of the same name. Rename it."
_YIELDS = "yields, so calling it runs none of its checks. Remove the `yield`."
_NOT_AWAITED = "starts checks, but nothing waits for their outcome. Call or await them directly."
_NO_EXAMPLES = "finds no examples, since it cannot see the program's docstrings. Write them as asserts."


def find(tests: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Yield the code of each lost check, with its problem."""
    try:
        trees = parse_tests(tests)
    except (SyntaxError, ValueError, RecursionError):
        # Running them reports this.
        return
    reader = _Reader(trees, has_examples=any(">>>" in test for test in tests))
    for tree in trees:
        for node, problem in reader.lost_in(tree, expects_error=False):
            yield ast.unparse(node), problem


class _Reader:
    def __init__(self, trees: list[ast.Module], *, has_examples: bool) -> None:
        self._has_examples = has_examples
        self._nodes = _within(trees)
        self._functions = [node for node in self._nodes if isinstance(node, _Function)]
        self._used = _names(self._nodes)
        self._outer = {statement for tree in trees for statement in outer_statements(tree.body)}
        # The harness runs these itself, unless they have already run and passed.
        self._collected = {
            function.name
            for function in self._functions
            if function in self._outer and _is_collected(function, is_used=function.name in self._used)
        }
        # These functions can fail, by themselves or through another.
        self._checking: set[str] = set()
        while found := {
            function.name
            for function in self._functions
            if function.name not in self._checking and self._can_fail(function.body)
        }:
            self._checking |= found
        called = {node.func for node in self._nodes if isinstance(node, ast.Call)}
        if _names(node for node in self._nodes if node not in called) & self._checking - self._collected:
            # One of them is passed around, so a variable that is called may hold it.
            variables = {node.arg for node in self._nodes if isinstance(node, ast.arg)}
            variables |= _names(_within(node.target for node in self._nodes if isinstance(node, ast.For)))
            self._checking |= variables & _names(called) - {"", "candidate"}

    def lost_in(self, parent: ast.AST, *, expects_error: bool) -> Iterator[tuple[ast.AST, str]]:
        """Yield the statements within `parent` that lose a check, each with its problem."""
        for node in ast.iter_child_nodes(parent):
            if isinstance(node, ast.expr):
                continue
            if problem := self._problem(node, parent, expects_error=expects_error):
                yield node, problem
            yield from self.lost_in(node, expects_error=expects_error or _expects_error(node))

    def _problem(self, node: ast.AST, parent: ast.AST, *, expects_error: bool) -> str | None:
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                return self._function_problem(node, parent)
            case ast.ClassDef() if is_test_class(node) and not node.bases and node.name not in self._used:
                has_init = any(getattr(item, "name", "") == "__init__" for item in node.body)
                return _NOT_COLLECTED if has_init or not node.name.startswith("Test") else None
            case ast.Assert() if _is_miswritten(node.test, node.msg):
                return _ALWAYS_TRUE
            case ast.Try() if self._swallows(node):
                return problems.SWALLOWED
            case ast.Try() if self._prints_failure(node):
                return problems.ONLY_PRINTED.format("`assert False`")
            case ast.With() if self._suppresses(node):
                return problems.SWALLOWED
            case ast.If() if self._only_prints(node):
                return problems.ONLY_PRINTED.format("`assert`")
            case ast.Expr(value=ast.Call() as call):
                return self._call_problem(call)
            case ast.Expr() if _is_comparison(node.value) and not expects_error:
                return problems.UNUSED_RESULT
        return None

    def _function_problem(self, function: ast.FunctionDef | ast.AsyncFunctionDef, parent: ast.AST) -> str | None:
        name, parameters = function.name, [parameter.arg for parameter in required_parameters(function)]
        yields = any(isinstance(getattr(item, "value", None), ast.Yield) for item in outer_statements(function.body))
        if yields and name.startswith("test") and name not in self._used and not function.decorator_list:
            return _YIELDS
        if name not in self._checking or _CALLED_BY_RUNNER.fullmatch(name):
            return None
        if isinstance(parent, ast.ClassDef):
            if name.startswith("test"):
                namesakes = [item for item in parent.body if getattr(item, "name", "") == name]
                return None if namesakes[-1] is function else _HIDDEN
            if not is_test_class(parent):
                # The program may call it.
                return None
            parameters = parameters[1:]
        elif function in self._outer and name in self._collected:
            return None
        if function.decorator_list or name in self._used or not self._used.isdisjoint({"globals", "locals", "getattr"}):
            return None
        # A helper that waits for its cases loses none. One that takes only the function to test has its own.
        has_cases = not parameters or any(
            [called_name(node)] == parameters and any(not isinstance(item, ast.Starred) for item in node.args)
            for node in walk(function)
            if isinstance(node, ast.Call)
        )
        return problems.NEVER_CALLED if has_cases and not function.args.vararg else None

    def _call_problem(self, call: ast.Call) -> str | None:
        """Return the problem of a call whose result is dropped."""
        name = called_name(call)
        if name == "assertTrue" and call.args and _is_miswritten(*call.args[:2]):
            return _ALWAYS_TRUE
        if name == "testmod" and not self._has_examples:
            return _NO_EXAMPLES
        if name in _DEFERRING_CALLS and _names(_within(call.args[:1])) & self._checking - self._collected:
            return _NOT_AWAITED
        if name == "print":
            conditions = [node.test if isinstance(node, ast.IfExp) else node for node in _within(call.args)]
            if any(_is_comparison(node) and not self._is_checked(_operands(node), call) for node in conditions):
                return problems.ONLY_PRINTED.format("`assert`")
        if ast.unparse(call.func) in ("all", "isinstance") or name in ("isclose", "allclose", "array_equal"):
            return problems.UNUSED_RESULT
        for function in self._functions:
            if function.name != name or not isinstance(call.func, ast.Name):
                continue
            if isinstance(function, ast.AsyncFunctionDef) and name in self._checking - self._collected:
                return _NOT_AWAITED
            if _TEST_NAME.search(name) and self._returns_verdict(function):
                return problems.UNUSED_RESULT
        return None

    def _returns_verdict(self, function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
        statements = list(outer_statements(function.body))
        handlers = [
            handler
            for statement in statements
            if isinstance(statement, ast.Try) and self._can_fail(statement.body)
            for handler in statement.handlers
            if catches_failures(handler.type) and not self._can_fail(handler.body)
        ]
        statements += [statement for handler in handlers for statement in handler.body]
        results = [statement.value for statement in statements if isinstance(statement, ast.Return) and statement.value]
        if handlers or not self._can_fail(function.body):
            return any(getattr(result, "value", None) is not True for result in results)
        return any(map(_is_comparison, results))

    def _swallows(self, node: ast.Try) -> bool:
        handler = next((handler for handler in node.handlers if catches_failures(handler.type)), None)
        # With an `else` that fails, it is the error that the tests expect.
        if not handler or not self._can_fail(node.body) or self._can_fail([*handler.body, *node.orelse]):
            return False
        last_check = max(position for position, statement in enumerate(node.body) if self._can_fail([statement]))
        return not self._keeps_outcome([*node.body[last_check + 1 :], *handler.body, *node.orelse], node)

    def _prints_failure(self, node: ast.Try) -> bool:
        if not self._collected.isdisjoint(map(called_name, _within(node.body))):
            return False
        for block in (node.body, node.orelse, *(handler.body for handler in node.handlers)):
            is_failure = any(map(problems.PRINTED_FAILURE.search, _printed(block)))
            if is_failure and not self._can_fail(block) and not self._keeps_outcome([node], node):
                return True
        return False

    def _suppresses(self, node: ast.With) -> bool:
        calls = [item.context_expr for item in node.items if isinstance(item.context_expr, ast.Call)]
        errors = [error for call in calls if called_name(call) == "suppress" for error in call.args]
        return any(map(catches_failures, errors)) and self._can_fail(node.body)

    def _only_prints(self, node: ast.If) -> bool:
        condition, branches = node.test, [*node.body, *node.orelse]
        is_verdict = any(map(problems.VERDICT_WORD.search, _printed(branches)))
        if not is_verdict or "__name__" in _names(walk(condition)) or self._can_fail(branches):
            return False
        return not self._keeps_outcome(branches, node) and not self._is_checked(_operands(condition), node)

    def _keeps_outcome(self, statements: list[ast.stmt], owner: ast.AST) -> bool:
        """Whether statements leave the outcome to later code: in a variable that is checked, or by a jump."""
        changed: list[ast.AST] = []
        for node in _within(statements):
            if isinstance(node, ast.Return) and node.value:
                return True
            if isinstance(node, ast.Break):
                # A retry, or a search that the loop's `else` fails.
                return True
            if isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
                changed.append(node.value if isinstance(node, ast.Subscript) else node)
            elif isinstance(node, ast.Attribute) and node.attr in ("append", "add", "extend"):
                changed.append(node.value)
            elif isinstance(node, ast.Call):
                helpers = [function for function in self._functions if function.name == called_name(node)]
                if any(isinstance(item, ast.Global | ast.Nonlocal | ast.AugAssign) for item in _within(helpers)):
                    return True
        return self._is_checked(changed, owner)

    def _is_checked(self, values: list[ast.AST], owner: ast.AST) -> bool:
        """Whether a check outside `owner` looks at one of the values, or at a variable that is made from one."""
        wanted, inside = set(map(ast.unparse, values)), set(walk(owner))
        kinds = tuple({ast.Name, *map(type, values)})

        def reads(expression: ast.AST) -> bool:
            return any(isinstance(item, kinds) and ast.unparse(item) in wanted for item in walk(expression))

        outside = [node for node in self._nodes if isinstance(node, ast.stmt) and node not in inside]
        for node in outside:
            if isinstance(node, ast.Assign) and reads(node.value):
                wanted.update(map(ast.unparse, node.targets))
        for node in outside:
            if isinstance(node, ast.If) and self._can_fail([node]) and reads(node.test):
                return True
            is_check = isinstance(node, ast.Assert | ast.Raise | ast.Expr) and self._can_fail([node])
            if (is_check or isinstance(node, ast.Return)) and reads(node):
                return True
        return False

    def _can_fail(self, statements: list[ast.stmt]) -> bool:
        for node in _within(statements):
            if isinstance(node, ast.Assert | ast.Raise):
                return True
            name = called_name(node)
            if _FAILING_CALL.fullmatch(name) or (name in self._checking and name not in self._collected):
                return True
        return False


def _within(nodes: Iterable[ast.AST]) -> list[ast.AST]:
    return [inner for node in nodes for inner in walk(node)]


def _names(nodes: Iterable[ast.AST]) -> set[str]:
    """Return the variables and attributes that are mentioned."""
    return {getattr(node, "id", None) or getattr(node, "attr", "") for node in nodes}


def _printed(block: list[ast.stmt]) -> list[str]:
    """Return the code of a block's own statements that print."""
    calls = [statement.value for statement in block if isinstance(statement, ast.Expr)]
    return [ast.unparse(call) for call in calls if called_name(call) in _PRINTING_CALLS]


def _is_collected(function: ast.FunctionDef | ast.AsyncFunctionDef, *, is_used: bool) -> bool:
    count = len(required_parameters(function))
    if function.name == "check":
        return count <= 1
    return function.name.startswith("test") and not (count and is_used and not function.decorator_list)


def _is_comparison(node: ast.AST | None) -> bool:
    if isinstance(node, ast.BoolOp):
        return _is_comparison(node.values[-1])
    if isinstance(node, ast.Tuple):
        return any(map(_is_comparison, node.elts[:1]))
    if isinstance(node, ast.UnaryOp):
        return isinstance(node.op, ast.Not)
    return isinstance(node, ast.Compare)


def _operands(condition: ast.AST) -> list[ast.AST]:
    """Return the calls and variables in a condition, without the names of the functions that it calls."""
    nodes = list(walk(condition))
    functions = {node.func for node in nodes if isinstance(node, ast.Call)}
    return [node for node in nodes if isinstance(node, ast.Call | ast.Name) and node not in functions]


def _is_miswritten(condition: ast.expr, message: ast.expr | None = None) -> bool:
    """Whether an assertion is always true, or has the expected number where its message belongs."""
    if isinstance(condition, ast.Tuple | ast.List):
        return bool(condition.elts)
    if isinstance(condition, ast.ListComp):
        return _is_comparison(condition.elt)
    if isinstance(condition, ast.Call) and isinstance(message, ast.Constant):
        return type(message.value) in (int, float)
    return isinstance(condition, ast.GeneratorExp | ast.Lambda)


def _expects_error(node: ast.AST) -> bool:
    """Whether a block may hold a comparison only to see it raise."""
    if isinstance(node, ast.With):
        return any("raises" in called_name(item.context_expr).lower() for item in node.items)
    return isinstance(node, ast.Try)
