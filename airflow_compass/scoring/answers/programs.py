"""Making a program of a reply, whether it continues the prompt's code or gives a whole solution among prose."""

import ast
import re
import sys
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from airflow_compass.sandbox import Language, Program
from airflow_compass.sandbox.python_jobs import is_unwritten
from airflow_compass.scoring.answers.code_blocks import (
    Block,
    bare_blocks,
    fenced_blocks,
    is_prose,
    split_at_wrong_examples,
)
from airflow_compass.scoring.answers.python_source import (
    OPENS_CODE,
    main_function,
    parse,
    without_trailing_prose,
    without_trials,
)

# Each has one group that matches: the name that a top-level line defines.
_DEFINITIONS = {
    "python": re.compile(r"^(?:(?:async )?def|class) +(\w++)|^(\w++) *+(?::[^=\n]{1,80})?=(?!=)", re.M),
    "javascript": re.compile(r"^(?:export +)?(?:(?:async )?function\*?|const|let|var|class) +([\w$]++)", re.M),
    "bash": re.compile(r"^function +(\w++)|^(\w++) *+\(\)", re.M),
}
_OPENINGS = {
    "python": re.compile(rf"{OPENS_CODE.pattern}|[A-Za-z_]\w*+ = "),
    "javascript": _DEFINITIONS["javascript"],
    "bash": re.compile(rf"{_DEFINITIONS['bash'].pattern}|#!|\w++="),
}
_LABELS = {
    "python": ("python", "python3", "py", "py3", "python2", "ipython"),
    "javascript": ("javascript", "js", "node", "nodejs", "jsx", "mjs", "cjs"),
    "bash": ("bash", "sh", "shell", "zsh"),
}
_INDENTED = re.compile(r"\n*+(?:[ \t]++\n++)*+[ \t]++\S")
# A reply that loops has many blocks, and only so many of its last ones are read.
_MOST_BLOCKS = 200
_MOST_RIVALS = 3
# Likewise for the characters of one piece of code, whose syntax tree takes far more time and memory than its text.
_LONGEST_CODE = 100_000
_FUTURE = re.compile(r"^from __future__ .*\n", re.M)
_INLINE_CODE = re.compile(r"`(?:python |js |javascript |bash )?([^`\n]++)`")


class Solution(NamedTuple):
    """The code that was read from a reply, and the program that tests it."""

    code: str
    program: Program
    rivals: tuple[Program, ...] = ()
    """The other versions that the reply may mean, where its words do not tell."""


def extract_solution(
    reply: str, row: Mapping[str, Any], tests: Sequence[str], question: str = "", block: int | None = None
) -> Solution | None:
    """Join the reply's code to the row's `prompt` and to the tests. Returns None if the reply holds no code.

    Args:
        reply: What the model wrote.
        row: The dataset's row.
        tests: The row's tests.
        question: What the model was asked, which may name the function that the row does not.
        block: The number of the block that holds the solution, from 1, if that is known.
    """
    task = _Task(row, tests, block)
    code, is_body = task.read(reply.replace("\r\n", "\n"))
    if not code.strip():
        return None
    others = [extract_solution(reply, row, tests, question, number) for number in task.rival_blocks[-_MOST_RIVALS:]]
    solution = task.solution(code, is_body=is_body, question=question)
    return solution._replace(rivals=tuple(other.program for other in others if other))


def empty_program(row: Mapping[str, Any], tests: Sequence[str]) -> Program:
    """Return the program of a model that adds nothing to the row's `prompt`."""
    task = _Task(row, tests)
    nothing = {"python": "    pass\n", "javascript": "\n", "bash": "    :\n"}[task.language]
    return task.solution(nothing if task.prompt else "", is_body=bool(task.prompt), question="").program


class _Task:
    """What a row asks for."""

    def __init__(self, row: Mapping[str, Any], tests: Sequence[str], known_block: int | None = None) -> None:
        self._known_block = known_block
        self.rival_blocks: list[int] = []
        """The numbers of the blocks that the last reading could neither choose nor rule out."""
        self.language: Language = row.get("language") or "python"
        self._setup, self._entry_point = row.get("setup") or "", row.get("entry_point") or ""
        self._tests = list(tests)
        self._test_words = set(re.findall(r"[^\W\d]\w*", "\n".join([*tests, self._entry_point])))
        self.prompt = row.get("prompt") or ""
        if self.language == "python":
            self._prompt_code = _prompt_as_code(self.prompt)
        else:
            self._prompt_code = self.prompt if self._defined(self.prompt) else ""
            # The tests may begin by closing the function, which the reply may have closed already.
            self._tests[:1] = [re.sub(r"\A\s*\}", "", test) for test in tests[:1]]
        if not self._prompt_code:
            self.prompt = ""
        # The function whose body a completion would be.
        self._asked = re.split(r"\W", self._entry_point)[0] or "".join(self._defined(self.prompt)[-1:])

    def read(self, reply: str) -> tuple[str, bool]:
        """Return the code that the reply commits to, and whether it is only the body of the prompt's function."""
        before_fence = re.split(r"(?m)^[ \t]*+```", reply, maxsplit=1)[0]
        continuation = _shortened(before_fence)
        # A base model goes straight on with the code, and may close a fence that it never opened.
        if self.prompt and self._is_continuation(continuation):
            return continuation, True
        blocks = fenced_blocks(reply)
        if before_fence != reply and not any(map(self._solves, blocks)):
            unfenced = bare_blocks(before_fence, _OPENINGS[self.language])
            blocks = unfenced + blocks if any(map(self._solves, unfenced)) else blocks
        elif not blocks:
            blocks = self._unfenced_blocks(reply)
        ours = [block for block in blocks if block.label in ("", *_LABELS[self.language])]
        blocks = [block for block in ours or blocks if block.code.strip() and not block.code.lstrip().startswith(">>>")]
        if not blocks:
            return "", False
        blocks = [piece for block in blocks for piece in split_at_wrong_examples(block)][-_MOST_BLOCKS:]
        for block in blocks:
            block.code = _shortened(block.code)
        solving = [block for block in blocks if self._solves(block)]
        if solving:
            return self._assemble(blocks, solving), False
        standing = [block for block in blocks if not block.is_rejected] or blocks
        first = standing[0]
        if self.prompt:
            bodies = [block for block in standing if re.search(r"\breturn\b", block.code)]
            is_renamed = not self._entry_point and self._is_whole(first.code)
            return (self._choose(bodies)[-1] if bodies and not is_renamed else first).code, not is_renamed
        return self._assemble(blocks, [block for block in blocks if self._is_whole(block.code)] or [first]), False

    def solution(self, code: str, *, is_body: bool, question: str) -> Solution:
        candidate = ""
        if self.language != "python":
            parts = self._parts_with_braces(code, is_body=is_body)
            candidate = self._asked or "".join(self._defined(code)[-1:])
        else:
            if is_body:
                parts = (without_trials(_complete_prompt(self.prompt, code), self._test_words),)
            else:
                used = self._test_words | {self._asked or main_function(code, question)}
                parts = (self._prompt_code, without_trials(code, used))
            if not self._entry_point and "check" in self._test_words:
                candidate = (
                    self._asked if is_body or self._asked in self._defined(code) else main_function(code, question)
                )
        tests = tuple(self._tests)
        program = Program(self.language, parts, tests, self._setup, self._prompt_code, self._entry_point, candidate)
        return Solution(code, program)

    def _defined(self, code: str) -> list[str]:
        return [match[match.lastindex or 0] for match in _DEFINITIONS[self.language].finditer(code)]

    def _is_whole(self, code: str) -> bool:
        """Whether code defines a function or a class."""
        if self.language == "python":
            return bool(re.search(r"^(?:(?:async )?def|class) |^\w++ = lambda", textwrap.dedent(code), re.M))
        return bool(self._defined(textwrap.dedent(code)))

    def _targets(self, block: Block) -> set[str]:
        """Return the names that a block defines and that the row asks for."""
        code = textwrap.dedent(block.code)
        names = set(self._defined(code))
        if self._asked in names:
            return {self._asked}
        if self._asked or not self._is_whole(code):
            return set()
        if self.language == "python":
            names = set(re.findall(r"^(?:(?:async )?def +|class +|(?=\w++ = lambda))(\w+)", code, re.M))
        return {name for name in names & self._test_words if not name.lower().startswith("test") or len(names) == 1}

    def _solves(self, block: Block) -> bool:
        return bool(self._targets(block))

    def _is_continuation(self, text: str) -> bool:
        """Whether the text begins as the body of the prompt's function."""
        first_line = text.lstrip().partition("\n")[0]
        if not _INDENTED.match(text) or is_prose(first_line):
            return False
        if self.language != "python":
            # A body may have a variable with the name of its function.
            function = (
                rf"^\s?(?:function +{self._asked}\b|\w+ {self._asked} = (?:\(|async|function)|{self._asked} *\(\) *\{{)"
            )
            return not re.search(function, textwrap.dedent(text), re.M)
        if OPENS_CODE.match(first_line) and self._asked in self._defined(textwrap.dedent(text)):
            return False
        has_code = any(line.strip() and not line.lstrip().startswith("#") for line in text.split("\n"))
        return has_code and parse(_complete_prompt(self.prompt, text)) is not None

    def _unfenced_blocks(self, reply: str) -> list[Block]:
        whole = Block(_shortened(reply))
        if self.language == "python" and parse(textwrap.dedent(whole.code)):
            return [whole]
        blocks = bare_blocks(reply, _OPENINGS[self.language])
        inline = [Block(code) for code in _INLINE_CODE.findall(reply)]
        for found in (blocks, [block for block in inline if self.language != "python" or parse(block.code)]):
            if any(map(self._solves, found)):
                return found
        if blocks and not self.prompt:
            return blocks
        lines = reply.split("\n")
        start = next((index for index, line in enumerate(lines) if line.strip() and not is_prose(line)), 0)
        end = next((index for index in range(start + 1, len(lines)) if _is_closing_prose(lines[index])), len(lines))
        return [Block("\n".join(lines[start:end]))]

    def _choose(self, solving: list[Block]) -> list[Block]:
        """Return the blocks that hold the version which the reply stands by, of each thing that the row asks for."""
        written = [block for block in solving if not self._is_outline(block)] or solving
        standing = [block for block in written if block.number == self._known_block or not block.is_rejected] or written
        versions: dict[str, Block] = {}
        for block in standing:
            for name in self._targets(block) or {""}:
                if name in versions and versions[name].number == self._known_block:
                    continue
                is_chosen = name not in versions or block.number == self._known_block or block.replaces(versions[name])
                if is_chosen and name in versions:
                    self.rival_blocks.clear()
                if is_chosen:
                    versions[name] = block
                elif is_chosen is None and self._known_block is None:
                    self.rival_blocks.append(block.number)
        chosen = set(versions.values())
        return [block for block in standing if block in chosen]

    def _assemble(self, blocks: list[Block], solving: list[Block]) -> str:
        """Join the version of the solution that the reply stands by to what it needs of the other blocks."""
        chosen = self._choose(solving)
        codes = {block: self._clean(block.code) for block in chosen}
        used = set(re.findall(r"\w+", "\n".join(codes.values()))) | self._test_words
        defined = {name for code in codes.values() for name in self._defined(code)}
        versions, last_position = set(solving), blocks.index(chosen[-1])
        leading, mended, later = [], [], set(blocks[last_position + 1 :])
        # Nearest first, since a helper too may have been corrected. Two rounds find the helpers of helpers.
        others = [*reversed(blocks[:last_position]), *blocks[last_position + 1 :]]
        for block in others * 2:
            if block in codes or block in versions or block.is_rejected:
                continue
            code = self._clean(block.code)
            names = set(self._defined(code))
            is_mended_helper = (
                block in later and self.language == "python" and block.is_correction and self._is_whole(code)
            )
            if is_mended_helper and names & defined:
                mended.append(block)
            # A block may only fill what another has defined.
            names = names or set(re.findall(r"^(\w++)[\[.]", code, re.M)) & used - self._test_words - defined
            if names & used and (not names & defined or block in mended) and self._is_support(code, defined):
                codes[block] = code
                used.update(re.findall(r"\w+", code))
                defined.update(self._defined(code))
        if self.language == "python":
            for block in reversed(solving):
                leading += [] if block in codes else self._helpers_in(block, used, defined)
            imports = [line for block in others for line in self._imports(block.code, used)]
            mentioned = _INLINE_CODE.findall(" ".join(f"{block.before} {block.after}" for block in chosen))
            imports += [line for code in dict.fromkeys(mentioned) for line in self._imports(code, used)]
            leading = [*dict.fromkeys(imports), *leading]
        # The solution goes last, for it may need a later block as soon as it is defined.
        order = [*(block for block in blocks if block is not chosen[-1] and block not in mended), chosen[-1], *mended]
        program = "\n".join([*leading, *(codes[block] for block in order if block in codes)])
        return "".join(_FUTURE.findall(program)) + _FUTURE.sub("", program) if len(codes) > 1 or leading else program

    def _helpers_in(self, version: Block, used: set[str], defined: set[str]) -> list[str]:
        """Return what the solution still needs of an earlier version's block, and note it as defined."""
        tree = parse(self._clean(version.code))
        helpers = []
        for node in reversed(tree.body) if tree else ():
            source = ast.unparse(node)
            names = set(self._defined(source))
            if names & used and not names & defined and self._is_support(source, defined):
                helpers.append(source)
                used.update(re.findall(r"\w+", source))
                defined |= names
        return helpers[::-1]

    def _clean(self, code: str) -> str:
        code = textwrap.dedent(code)
        if self.language == "javascript":
            return re.sub(r"(?m)^export +(?:default +)?(?=(?:async )?function|const|let|class)", "", code)
        if self.language != "python" or parse(code):
            return code
        start = OPENS_CODE.search(code)
        if start and not parse(code[: start.start()]):
            code = code[start.start() :]
        return without_trailing_prose(code)

    def _is_outline(self, block: Block) -> bool:
        """Whether a block only shows the signature, or an excerpt that is not Python."""
        if self.language != "python":
            return False
        tree = parse(self._clean(block.code))
        targets = self._targets(block)
        return tree is None or any(getattr(node, "name", None) in targets and is_unwritten(node) for node in tree.body)

    def _is_support(self, code: str, defined: set[str]) -> bool:
        """Whether code gives a helper or a constant, and is no example of how to use the solution."""
        if self.language == "python" and not parse(code):
            return False
        has_function = self._is_whole(code) if self.language == "python" else bool(re.search(r"function|=>|\(\)", code))
        return has_function or not _calls(code, defined)

    def _imports(self, code: str, used: set[str]) -> list[str]:
        """Return the imports in a block that give a name which the solution uses."""
        tree = parse(self._clean(code)) if self.language == "python" and "import" in code else None
        imports = []
        for node in tree.body if tree else ():
            if isinstance(node, ast.Import | ast.ImportFrom) and getattr(node, "module", "") != "__future__":
                names = {alias.asname or alias.name.partition(".")[0] for alias in node.names}
                is_of_solution = isinstance(node, ast.ImportFrom) and bool(names & {self._asked, *self._test_words})
                is_library = (getattr(node, "module", None) or "").partition(".")[0] in sys.stdlib_module_names
                if (names & used and (is_library or not is_of_solution)) or ("*" in names and is_library):
                    imports.append(ast.unparse(node))
        return imports

    def _parts_with_braces(self, code: str, *, is_body: bool) -> tuple[str, ...]:
        """Return a program's parts, in a language whose functions end with a brace."""
        if is_body:
            closing_brace = re.search(r"^\}", code, re.M)
            return (self.prompt + (code[: closing_brace.end()] if closing_brace else code + "\n}"),)
        definitions = list(_DEFINITIONS[self.language].finditer(self.prompt))
        # JavaScript refuses a second declaration of one of the prompt's helpers.
        if definitions and set(re.findall(r"^const (\w+)", self.prompt, re.M)[:-1]).isdisjoint(self._defined(code)):
            return self.prompt[: definitions[-1].start()], _without_demonstrations(code, self.language)
        return (_without_demonstrations(code, self.language),)


def _without_demonstrations(code: str, language: Language) -> str:
    """Drop the top-level lines with which the model tries its code."""
    if language == "javascript":
        return re.sub(r"(?m)^console\.(?:log|assert)\(.*\);?[ \t]*+(?://.*)?$", "", code)
    functions = {
        "echo",
        "read",
        "exit",
        "printf",
        *(first or second for first, second in _DEFINITIONS["bash"].findall(code)),
    }
    lines = code.split("\n")
    last_brace = max(
        (index for index, line in enumerate(lines) if line.rstrip().endswith("}") and line[:1] != " "),
        default=len(lines),
    )
    kept = [
        line
        for line in lines[last_brace + 1 :]
        if line.partition(" ")[0] not in functions or "()" in line or "\\" in line
    ]
    return "\n".join([*lines[: last_brace + 1], *kept])


def _shortened(code: str) -> str:
    return code if len(code) <= _LONGEST_CODE else code[: code.rfind("\n", 0, _LONGEST_CODE) + 1]


def _calls(code: str, names: set[str]) -> bool:
    return not names.isdisjoint(re.findall(r"\b\w++(?=\()", code))


def _is_closing_prose(line: str) -> bool:
    return not line[:1].isspace() and is_prose(line)


def _prompt_as_code(prompt: str) -> str:
    """Return the prompt in a form that Python can run, or nothing if the prompt is prose."""
    last_line = prompt.rstrip().rpartition("\n")[2]
    indent = last_line[: len(last_line) - len(last_line.lstrip())]
    for code in (prompt, f"{prompt}\n    pass\n", f"{prompt}\n{indent}    pass\n"):
        if OPENS_CODE.search(code) and parse(code):
            return code
    return ""


def _complete_prompt(prompt: str, code: str) -> str:
    """Append a function's body to the prompt that opens the function."""
    body = code if _INDENTED.match(code) else textwrap.indent(code, "    ")
    joined = without_trailing_prose(prompt + body if prompt.endswith("\n") else f"{prompt}\n{body}", len(prompt))
    if not parse(joined) and re.match(r" ?\S", code):
        # The first line's indentation is easily lost in transit.
        return without_trailing_prose(f"{prompt.rstrip()}\n    {code.lstrip()}", len(prompt))
    return joined
