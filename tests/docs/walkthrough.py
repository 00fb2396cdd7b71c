"""Follows a page as its reader would: saves its files, types its commands and compares their output."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

from tests.docs.pages import code_blocks, write_file

_END_OF_COMMAND = "end of command, with status"
_RUN_NAME = re.compile(r"\d{8}_\d{6}(_[0-9a-f]{10})?")


class Shell:
    """One bash process, so that `cd` and `export` last from one command to the next."""

    def __init__(self, folder):
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self._process = subprocess.Popen(
            ["bash", "--norc"],
            cwd=folder,
            env=os.environ | {"PATH": path, "NO_COLOR": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, command):
        """Return the command's output and its exit status. The next command sees that status as `$?`."""
        script = f'{{ {command}\n}} < /dev/null; status=$?; echo "{_END_OF_COMMAND} $status"; (exit $status)'
        print(script, file=self._process.stdin, flush=True)
        output = ""
        for line in self._process.stdout:
            text, marker, status = line.partition(_END_OF_COMMAND)
            output += text
            if marker:
                return output, int(status)
        raise AssertionError(f"The shell ended during: {command}\n{output}")

    def close(self):
        self._process.communicate()


class Walkthrough:
    """A reader's way through one page, starting in an empty folder.

    A block with a title is saved under that path. In a `console` block, each line that starts with `$ ` is run, and
    the lines below it must match what it prints. `...` stands for any text, and a run's name for any run's name.
    Where no output is shown, none is checked. A command must exit with 0, unless `echo $?` follows it.

    `replacements` maps text in the page's blocks to what stands for it in the test, such as a server's URL.
    """

    def __init__(self, page, folder, replacements=None):
        self.folder = folder
        self._remaining_blocks = code_blocks(page)
        self._replacements = replacements or {}
        self._shell = Shell(folder)

    def follow(self, until=None):
        """Go on to the end of the page, or stop before the section with the heading `until`."""
        assert until is None or until in [block.heading for block in self._remaining_blocks]
        while self._remaining_blocks and self._remaining_blocks[0].heading != until:
            block = self._remaining_blocks.pop(0)
            if block.title:
                path = write_file(block, self.folder)
                path.write_text(self._replace(block.text), encoding="utf-8")
            elif block.language == "console":
                self._run_session(self._replace(block.text))

    def close(self):
        self._shell.close()

    def _replace(self, text):
        for shown, actual in self._replacements.items():
            text = text.replace(shown, actual)
        return text

    def _run_session(self, session):
        steps = [step.partition("\n") for step in re.split(r"^\$ ", session, flags=re.MULTILINE)[1:]]
        commands = [command for command, _, _ in steps]
        for position, (command, _, shown) in enumerate(steps):
            printed, status = self._shell.run(command)
            status_is_shown = commands[position + 1 : position + 2] == ["echo $?"]
            assert status == 0 or status_is_shown, f"$ {command}\nexited with {status}:\n{printed[-5000:]}"
            if shown.strip():
                assert matches(shown, printed), f"$ {command}\nThe page shows:\n{shown}\nIt printed:\n{printed[-5000:]}"


def matches(shown, printed):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(_RUN_NAME.sub("RUN", shown), _RUN_NAME.sub("RUN", printed), flags)
