"""Reads a row's Python tests, and works out what the harness must do to run them apart from the program."""

import ast
import builtins
import importlib.util
import marshal
import re
import sys
import textwrap
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

from airflow_compass.sandbox.programs import BrokenTestsError, Program

PROGRAM_MODULES = ("solution", "solutions", "submission", "program", "main", "candidate", "answer", "your_module")
"""The names under which tests may import the program."""

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Definition = _Function | ast.ClassDef
_Import = ast.Import | ast.ImportFrom
_ALIASES = {"np": "numpy", "numpy": "numpy", "pd": "pandas", "pandas": "pandas", "pytest": "pytest"}
_PYTEST_HOOKS = re.compile(r"(?:setup|teardown)_(?:module|function|class|method)")
# The words that show that tests touch a part of the process's state.
_TOPICS = {
    "folder": {"chdir"},
    "environment": {"environ", "setenv", "delenv"},
    "arguments": {"argv"},
    "warnings": {"warns", "deprecated_call", "assertWarns", "assertWarnsRegex", "catch_warnings", "recwarn"},
    "logging": {"assertLogs", "assertNoLogs", "caplog"},
    "recursion": {"setrecursionlimit"},
}
_WORD = re.compile(r"[^\W\d]\w*")


def python_job(program: Program) -> bytes:
    """Return the job for `harness.tests_side`. Raises `BrokenTestsError` if the tests cannot run."""
    try:
        return marshal.dumps(_Job(program).fields())
    except (SyntaxError, ValueError, RecursionError) as error:
        raise BrokenTestsError(f"they are not valid Python ({type(error).__name__}: {error})") from None


def parse(code: str, name: str = "tests") -> ast.Module:
    """Parse code without a warning about its escapes."""
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(code, name)


def is_unwritten(definition: ast.stmt) -> bool:
    """Whether a function, or a method of a class, has no body but a docstring or a placeholder."""
    if isinstance(definition, ast.ClassDef):
        return any(map(is_unwritten, definition.body))
    if not isinstance(definition, _Function):
        return False
    for statement in definition.body:
        is_text = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
        is_refusal = isinstance(statement, ast.Raise) and "NotImplemented" in ast.unparse(statement)
        if not (is_text or is_refusal or isinstance(statement, ast.Pass | _Import)):
            return False
    return True


def free_names(tests: Iterable[str]) -> list[str]:
    """Return the names that Python tests use, but neither define nor get from Python."""
    names = _Names(parse_tests(tuple(tests)))
    return sorted(names.free - set(vars(builtins)) - set(names.modules()) | names.imported_from_program)


class _Names:
    """The names in some code."""

    def __init__(self, trees: Iterable[ast.AST]) -> None:
        self.loaded: set[str] = set()
        self.bound: set[str] = set()
        self.imports: set[str] = set()
        self.imported_from_program: set[str] = set()
        self.attributes: dict[str, set[str]] = {}
        for node in (node for tree in trees for node in walk(tree)):
            if isinstance(node, ast.Name):
                (self.loaded if isinstance(node.ctx, ast.Load) else self.bound).add(node.id)
            elif isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name):
                self.attributes.setdefault(node.value.id, set()).add(node.attr)
            elif isinstance(node, _Definition):
                self.bound.add(node.name)
            elif isinstance(node, ast.arg):
                self.bound.add(node.arg)
            elif isinstance(node, _Import):
                self._add_import(node)
        self.free = self.loaded - self.bound

    def _add_import(self, node: ast.Import | ast.ImportFrom) -> None:
        self.bound.update(_names_bound_by(node))
        if isinstance(node, ast.Import):
            self.imports.update(alias.name for alias in node.names)
        elif node.module:
            self.imports.add(node.module)
            if node.module in PROGRAM_MODULES:
                self.imported_from_program.update(alias.name for alias in node.names if alias.name != "*")

    def modules(self) -> dict[str, tuple[str, list[str]]]:
        """Return the modules that are used without an import, each with the attributes that are used."""
        return {
            name: (_ALIASES.get(name, name), sorted(attributes))
            for name, attributes in self.attributes.items()
            if name in self.free and (name in _ALIASES or name in sys.stdlib_module_names)
        }


class _Job:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._setup, self._prompt = parse(program.setup, "setup"), parse(program.prompt, "prompt")
        self._tests = parse_tests(program.tests)
        self._names = _Names(self._tests)
        self._words = set(_WORD.findall("\n".join([program.setup, *program.tests, program.entry_point])))
        self._program_words = set(_WORD.findall("\n".join(program.parts)))
        self._statements = [statement for tree in self._tests for statement in outer_statements(tree.body)]

    def fields(self) -> dict[str, Any]:
        program, names = self._program, self._names
        left = self._left_to_program()
        subclasses = self._take_subclasses(left)
        given = [node for node in self._prompt.body if _is_helper(node) and left.isdisjoint(_names_bound_by(node))]
        helper_classes = [node for node in self._statements if self._is_needed_class(node) and node not in subclasses]
        imports = [
            node
            for node in self._statements
            if self._is_needed_import(node, _Names(helper_classes + subclasses).loaded)
        ]
        setup = [node for node in self._setup.body if isinstance(node, _Definition | _Import)]
        classes = [node.name for node in [*setup, *given, *helper_classes] if isinstance(node, ast.ClassDef)]
        variables = _Names(node for node in self._setup.body if node not in setup).bound & self._program_words
        checks, collected = self._mark_tests()
        needs_pytest = self._needs_pytest(collected)
        if needs_pytest and not importlib.util.find_spec("pytest"):
            raise BrokenTestsError("they need pytest, which is not installed. Run `pip install pytest`")
        return {
            "program": program.parts,
            "setup": _compile(self._setup),
            "helpers": [_compile(ast.Module([node], [])) for node in given],
            "tests": [_compile(tree) for tree in self._tests],
            "definitions_before": tuple(map(ast.unparse, [*setup, *imports, *helper_classes])),
            "definitions_after": tuple(map(ast.unparse, [*helper_classes, *subclasses])),
            "variables": sorted(variables),
            "shared_classes": tuple(name for name in classes if name not in left),
            "left_to_program": sorted(left),
            "tested_classes": {word for word in self._words if word[0].isupper()},
            "free_names": names.free - set(vars(builtins)) - _Names([self._setup, *given]).bound - set(names.modules()),
            "builtins": set() if program.entry_point else names.free & set(vars(builtins)),
            "words": sorted(self._words),
            "modules": names.modules(),
            "program_modules": [name for name in PROGRAM_MODULES if name in self._words] + self._named_module(),
            "inspects_globals": not names.free.isdisjoint({"globals", "locals", "dir"}),
            "expects_stop_iteration": "StopIteration" in self._words,
            "patchable_modules": self._patchable_modules(),
            "topics": self._topics(),
            "runners": [name for name in ("unittest", "pytest", "doctest", "threading") if self._uses(name)],
            "needs_pytest": needs_pytest,
            "checks": checks,
            "candidate": program.entry_point or program.candidate,
            "collected": collected,
        }

    def _left_to_program(self) -> set[str]:
        """Return the names that the row defines too, but for which the tests must use the program's definition."""
        unwritten = {node.name for node in self._prompt.body if isinstance(node, _Definition) and is_unwritten(node)}
        asked = unwritten | set(_WORD.findall(self._program.entry_point)[:1])
        # A prompt with nothing left open holds code that is to be changed.
        return asked or {node.name for node in self._prompt.body if isinstance(node, _Definition)}

    def _take_subclasses(self, left: set[str]) -> list[ast.stmt]:
        """Take out of the tests their subclasses of the program's classes, which only its process can define."""
        given = _Names([self._setup, self._prompt]).bound - left
        of_program = self._names.free - set(vars(builtins)) - given | self._names.imported_from_program
        taken: list[ast.stmt] = []
        for tree in self._tests:
            for node in list(tree.body):
                if not isinstance(node, ast.ClassDef) or is_test_class(node):
                    continue
                if any(isinstance(base, ast.Name) and base.id in of_program for base in node.bases):
                    of_program.add(node.name)
                    taken.append(node)
                    tree.body.remove(node)
        return taken

    def _is_needed_class(self, node: ast.stmt) -> bool:
        """Whether a statement of the tests defines a class that the program uses, such as the node of a list."""
        return isinstance(node, ast.ClassDef) and node.name in self._program_words and not is_test_class(node)

    def _is_needed_import(self, node: ast.stmt, used_by_classes: set[str]) -> bool:
        if not isinstance(node, _Import) or getattr(node, "module", None) in PROGRAM_MODULES:
            return False
        names = set(_names_bound_by(node))
        return bool(names & {*self._program_words, *used_by_classes, "*"})

    def _named_module(self) -> list[str]:
        """Return the entry point's name if the tests import from a module of that name, which does not exist."""
        name = self._program.entry_point
        return [name] if name in self._names.imports and not importlib.util.find_spec(name) else []

    def _uses(self, module: str) -> bool:
        return module in self._names.free or any(name.partition(".")[0] == module for name in self._imports())

    def _imports(self) -> set[str]:
        return self._names.imports | _Names([self._setup]).imports

    def _mark_tests(self) -> tuple[list[str], list[str]]:
        """Return the names of the `check` functions and of the other tests. Makes each record that it has run."""
        checks: list[str] = []
        collected: list[str] = []
        definitions = [node for node in self._statements if isinstance(node, _Definition)]
        last_definitions = {node.name: node for node in definitions}
        for position, node in enumerate(definitions):
            is_check = isinstance(node, _Function) and node.name == "check" and len(required_parameters(node)) == 1
            is_called = node.name in self._names.loaded
            if isinstance(node, ast.ClassDef):
                is_test = not is_called or is_test_class(node) or bool(node.bases)
            else:
                is_helper = is_called and bool(required_parameters(node)) and not node.decorator_list
                is_test = (node.name.startswith("test") or node.name == "check") and not is_helper
            if not is_check and not is_test:
                continue
            if last_definitions[node.name] is not node and not is_called:
                # A later test of the same name would hide this one.
                node.name = f"{node.name}_{position}"
            (checks if is_check else collected).append(node.name)
            if isinstance(node, _Function) and is_called:
                marker = ast.Call(ast.Name("__finished__", ast.Load()), [ast.Constant(node.name)], [])
                node.body = [ast.With([ast.withitem(marker)], node.body)]
                ast.fix_missing_locations(node)
        return list(dict.fromkeys(checks)), list(dict.fromkeys(collected))

    def _needs_pytest(self, collected: list[str]) -> bool:
        if self._uses("pytest") or any(map(_PYTEST_HOOKS.fullmatch, self._names.bound)):
            return True
        for node in self._statements:
            if isinstance(node, _Function) and node.name in collected and _takes_fixtures(node, bound=0):
                return True
            if isinstance(node, ast.ClassDef) and node.name.startswith("Test"):
                methods = [item for item in node.body if isinstance(item, _Function) and item.name.startswith("test")]
                if any(_takes_fixtures(method, bound=1) for method in methods):
                    return True
        return False

    def _patchable_modules(self) -> list[str]:
        if self._words.isdisjoint({"patch", "monkeypatch", "Mock", "MagicMock"}):
            return []
        names = self._words & self._program_words - {*PROGRAM_MODULES, "__main__", "unittest", "mock", "pytest"}
        return sorted({"builtins", "os.path", "urllib.request", "__main__", *names})

    def _topics(self) -> list[str]:
        topics = [topic for topic, words in _TOPICS.items() if words & self._words]
        if "seed" in self._words and "random" in self._program_words:
            uses_numpy = not self._words.isdisjoint({"np", "numpy"})
            topics += ["random", "numpy.random"] if uses_numpy else ["random"]
        return topics


def parse_tests(tests: tuple[str, ...]) -> list[ast.Module]:
    """Return the trees of the tests as they are to run."""
    try:
        trees = [parse(textwrap.dedent(test) if test.lstrip("\n")[:1].isspace() else test) for test in tests]
    except SyntaxError:
        # The list may be the lines of one script.
        trees = [parse("\n".join(tests))]
    if any("except" in test for test in tests):
        for node in [node for tree in trees for node in walk(tree) if isinstance(node, ast.Try)]:
            # In `try: f(); assert False`, a wide handler would take that failure for the error that it expects.
            is_caught = any(catches_failures(handler.type) for handler in node.handlers)
            if is_caught and len(node.body) > 1 and _always_fails(node.body[-1]):
                node.orelse.insert(0, node.body.pop())
    return trees


def called_name(node: ast.AST | None) -> str:
    """Return the name of the function or method that a node calls, if it is a call."""
    function = node.func if isinstance(node, ast.Call) else None
    return getattr(function, "id", None) or getattr(function, "attr", "")


def catches_failures(errors: ast.expr | None) -> bool:
    """Whether an `except` clause for these errors catches a failed assertion."""
    if isinstance(errors, ast.Tuple):
        return any(map(catches_failures, errors.elts))
    return errors is None or getattr(errors, "id", "") in ("AssertionError", "Exception", "BaseException")


def _always_fails(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assert(test=ast.Constant(value=value)):
            return not value
        case ast.Raise(exc=error):
            return (called_name(error) or getattr(error, "id", "")) in ("AssertionError", "Exception")
    return isinstance(statement, ast.Expr) and called_name(statement.value) == "fail"


def _compile(tree: ast.Module) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return compile(tree, "tests", "exec", dont_inherit=True, optimize=0)


def walk(tree: ast.AST) -> Iterator[ast.AST]:
    """Yield all nodes but constants, of which some tests have many thousands."""
    nodes = [tree]
    while nodes:
        node = nodes.pop()
        yield node
        children = node.elts if isinstance(node, ast.List | ast.Tuple) else ast.iter_child_nodes(node)
        nodes += [child for child in children if type(child) is not ast.Constant]


def outer_statements(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yield the statements that are in no function or class, such as those under a main guard."""
    for statement in body:
        yield statement
        if not isinstance(statement, _Definition):
            for field in ("body", "orelse", "finalbody"):
                yield from outer_statements(getattr(statement, field, []))


def _names_bound_by(statement: ast.stmt) -> list[str]:
    if isinstance(statement, _Import):
        return [alias.asname or alias.name.partition(".")[0] for alias in statement.names]
    return [statement.name] if isinstance(statement, _Definition) else []


def _is_helper(statement: ast.stmt) -> bool:
    """Whether a statement of the prompt gives the tests something fixed: an import, a definition or a constant."""
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        return all(name.isupper() for name in _Names([statement]).bound)
    return isinstance(statement, _Definition | _Import)


def is_test_class(node: ast.ClassDef) -> bool:
    """Whether a class has a method that is named as a test."""
    return any(isinstance(item, _Function) and item.name.startswith("test") for item in node.body)


def required_parameters(function: ast.FunctionDef | ast.AsyncFunctionDef) -> list[ast.arg]:
    """Return the positional parameters that have no default."""
    parameters = [*function.args.posonlyargs, *function.args.args]
    return parameters[: len(parameters) - len(function.args.defaults)]


def _takes_fixtures(function: ast.FunctionDef | ast.AsyncFunctionDef, *, bound: int) -> bool:
    # Each of mock's decorators may fill one parameter.
    return len(required_parameters(function)) > bound + len(function.decorator_list)
