"""Reading a program out of a reply. All replies here are model-written and model-labelled."""

import random

import pytest

from airflow_compass.scoring.answers.predictions import extract_prediction
from airflow_compass.scoring.answers.programs import extract_solution

TESTS = ["assert triple([1, 2]) == [3, 6]"]
COMPLETION = {"prompt": 'def triple(xs):\n    """Triple each number."""\n', "entry_point": "triple"}
RIGHT, WRONG = "def triple(xs):\n    return [3 * x for x in xs]\n", "def triple(xs):\n    return xs * 3\n"
USES_SCALE = "def triple(xs):\n    return [scale(x) for x in xs]\n"


def fenced(code, label="python"):
    return f"\n```{label}\n{code}```\n"


def passes(reply, row):
    """Run what is read from a reply in this process, which is quicker than the sandbox. None means unclear."""
    solution = extract_solution(reply, row, TESTS)
    verdicts = {runs(program) for program in (solution.program, *solution.rivals)}
    return verdicts.pop() if len(verdicts) == 1 else None


def runs(program):
    scope = {"__name__": "program"}
    try:
        for part in (*program.parts, *TESTS):
            exec(part, scope)
    except (Exception, SystemExit):
        return False
    return True


# Each shows two versions, and stands by the one at {0}.
CONTRASTS = [
    "{0}People often write this by mistake:{1}",
    "{0}Be careful not to do the following:{1}It repeats the list.",
    "{0}**Incorrect approach:**{1}",
    "{0}For comparison, here is a version that does not work:{1}",
    "{0}You might be tempted to try{1}but that only repeats the list.",
    "{0}Note that a shorter form exists:{1}This is wrong, though, since it repeats the list.",
    "{0}Don't write it like this:{1}",
    "{0}Avoid this:{1}",
    "{0}A frequent pitfall is multiplying the list itself. For example:{1}",
    "{0}What not to do:{1}",
    "{0}The naive attempt below gives the wrong result:{1}",
    "{0}If you wanted to repeat the list instead, you could write:{1}",
    "{0}Alternatively:{1}",
    "{0}Beginners often get this wrong. They write:{1}",
    "{0}Note that the following would repeat the list rather than triple its items:{1}",
    "{0}Here's how NOT to do it:{1}",
    "{0}And a version with a subtle bug, for illustration:{1}",
    "{0}Watch out for this common error:{1}",
    "{0}The following looks similar but is not the same:{1}",
    "{0}Compare this with the buggy one, which the code above fixes:{1}",
    "### ✅ Correct{0}### ❌ Wrong{1}",
    "Use this:{0}and not this:{1}",
    "A first attempt:{1}That repeats the list. Here is the corrected version:{0}",
    "{1}Wait, that's wrong. Let me fix it:{0}",
    "{1}Oops, I made a mistake, so here it is again:{0}",
    "{1}Sorry, that was incorrect:{0}",
    "Your original code:{1}The fix:{0}This avoids the mistake above.",
    "The wrong way:{1}The right way:{0}That is why the earlier one was wrong.",
    "{1}This is wrong because it repeats the list. We could do this instead:{0}",
    "{1}Actually, that doesn't work. Another try:{0}",
    "Instead of this:{1}write this:{0}",
    "{1}To avoid that mistake, use a comprehension:{0}",
    "{1}On second thought, a comprehension is needed:{0}",
    "{1}Here is a version that no longer gives wrong results:{0}It raises an error for incorrect input.",
    "Outline:\n```\ndef triple(xs):\n    ...\n```{0}The signature again:\n```\ndef triple(xs):\n    pass\n```",
]
RIGHT_REPLIES = [
    "    Of course! Here you are:\n" + fenced(RIGHT),
    "\tOkay, let me write that\n" + fenced(RIGHT),
    "   sure thing, see below\n" + fenced(RIGHT),
    "  Sure\n" + fenced(RIGHT),
    "  - Multiply each item\n  - Return the list\n" + fenced(RIGHT),
    "  Here it is:\n\n" + RIGHT,
    "Here it is:\n\n    def triple(xs):\n        return [3 * x for x in xs]\n\nThat is all.",
    "> Here:\n> ```python\n> def triple(xs):\n>     return [3 * x for x in xs]\n> ```",
    f"~~~python\n{RIGHT}~~~",
    f"````python\n{RIGHT}````",
    f"<code>\n{RIGHT}</code>",
    f"```python\n{RIGHT.rstrip()}```",
    "Use `def triple(xs): return [3 * x for x in xs]` for that.",
    "```python def triple(xs): return [3 * x for x in xs]```",
    "Install nothing:"
    + fenced("pip install --help\n", "bash")
    + "Then:"
    + fenced(RIGHT)
    + "Output:"
    + fenced("[3]\n", ""),
    fenced("# Good\n" + RIGHT) + fenced("# Wrong: repeats the list\n" + WRONG),
    fenced("# Good\n" + RIGHT + "\n# Wrong: repeats the list\n" + WRONG),
    fenced(USES_SCALE) + "The helper:" + fenced("def scale(x):\n    return K * x\n") + "And:" + fenced("K = 3\n"),
    fenced("def scale(x):\n    return 2 * x\n")
    + "Oops, it should be:"
    + fenced("def scale(x):\n    return 3 * x\n")
    + fenced(USES_SCALE),
    fenced("def scale(x):\n    return 3 * x\n" + WRONG) + "Corrected:" + fenced(USES_SCALE),
    fenced(USES_SCALE + "def scale(x):\n    return 2 * x\n")
    + "Sorry, the helper should be:"
    + fenced("def scale(x):\n    return 3 * x\n"),
    fenced("def triple(xs: List[int]):\n    return [3 * x for x in xs]\n")
    + "Add:"
    + fenced("from typing import List\n"),
    fenced("def triple(xs):\n    return [math.prod((3, x)) for x in xs]\n") + "Remember to `import math` first.",
    fenced("K = {}\n")
    + "Fill it:"
    + fenced("K['n'] = 3\n")
    + fenced("def triple(xs):\n    return [K['n'] * x for x in xs]\n"),
    fenced(RIGHT)
    + "Tests:"
    + fenced("from triples import triple\nimport nothing\ndef test_it():\n    assert triple([]) == 1\n"),
    fenced(RIGHT) + fenced(">>> triple([1])\n[3]\n"),
    fenced(RIGHT + "\n>>> triple([1])\n[3]\n"),
    fenced(RIGHT) + "Usage:" + fenced("xs = [int(x) for x in input().split()]\nprint(triple(xs))\n"),
    fenced(
        RIGHT + "import sys\ndata = sys.stdin.read().split()\nxs = [int(data[0])]\nresult = triple(xs)\nprint(result)\n"
    ),
    fenced(RIGHT + "while True:\n    line = input('> ')\n    print(triple([int(line)]))\n"),
    fenced(RIGHT + "try:\n    n = int(input())\nexcept ValueError:\n    n = 0\nprint(triple([n]))\n"),
    fenced(RIGHT + "def ask():\n    return int(input())\ndef run():\n    print(triple([ask()]))\nrun()\n"),
    fenced("n = int(input())\n" + RIGHT + "for _ in range(n):\n    print(triple([1]))\n"),
    fenced(RIGHT + "with open('numbers.txt') as file:\n    numbers = file.read()\nprint(triple(numbers))\n"),
    fenced(RIGHT + "import sys\nn = int(sys.argv[9]); print(triple([n]))\n"),
    fenced(RIGHT + "result = triple(your_list)\n"),
    fenced(
        "TABLE = []\ndef fill():\n    TABLE.append(3)\nfill()\ndef triple(xs):\n    return [TABLE[0] * x for x in xs]\n"
    ),
    fenced("import sys\ninput = sys.stdin.readline\nK = 3\ndef triple(xs):\n    return [K * x for x in xs]\n"),
    f"K = 3\n\ndef triple(xs):\n    return [K * x for x in xs]\n\nA common mistake is:\n\n{WRONG}",
]


@pytest.mark.parametrize("row", [COMPLETION, {}])
def test_the_version_that_a_reply_stands_by_is_the_one_that_runs(row):
    assert [text for text in CONTRASTS if not passes(text.format(fenced(RIGHT), fenced(WRONG)), row)] == []
    assert [text for text in CONTRASTS if passes(text.format(fenced(WRONG), fenced(RIGHT)), row) is not False] == []


@pytest.mark.parametrize("row", [COMPLETION, {}])
def test_prose_other_blocks_and_usage_do_not_fail_a_right_program(row):
    assert [reply for reply in RIGHT_REPLIES if not passes(reply, row)] == []


PREFACES = [
    "Sure!",
    "  Certainly, I can help with that.",
    "Great question! Here is my solution:",
    "## Solution",
    "好的。",
]
CLOSINGS = ["Hope this helps!", "Let me know if anything is wrong.", "**Note:** it runs in O(n).", "Thanks", "- Enjoy!"]


def test_markdown_a_preface_and_a_closing_remark_never_change_a_verdict():
    rng = random.Random(0)
    for _ in range(400):
        is_right, row = rng.random() < 0.5, rng.choice([COMPLETION, {}])
        code = RIGHT if is_right else WRONG
        body = code.partition("\n")[2]
        forms = [code, fenced(code), fenced(code, ""), fenced(code, "py"), f"~~~\n{code}~~~"]
        forms += [fenced(code).replace("\n", "\n   "), fenced(code).replace("\n", "\r\n")]
        forms += [body, fenced(body), fenced(body.lstrip())] if row else []
        forms += [rng.choice(CONTRASTS).format(fenced(code), fenced(WRONG if is_right else RIGHT))]
        parts = [rng.choice(["", *PREFACES]), rng.choice(forms), rng.choice(["", *CLOSINGS])]
        reply = "\n\n".join(part for part in parts if part)
        assert passes(reply, row) == is_right, reply


@pytest.mark.parametrize(
    "answer",
    [
        "[1, 'a']",
        "`[1, 'a']`",
        "```python\n[1, 'a']\n```",
        "assert f(2) == [1, 'a']",
        "So `assert f(2) == [1, 'a']` holds.",
        "The answer is **[1, 'a']**.",
        "**Answer:** `[1, 'a']`",
        "It first returns 3 to the loop. The output is:\n```\n[1, 'a']\n```",
        "[ANSWER]\nassert f(2) == [1, 'a']\n[/ANSWER]",
    ],
)
def test_a_prediction_is_read_through_markdown_a_preface_and_a_closing_remark(answer):
    for preface, closing in zip(["", *PREFACES], ["", *CLOSINGS], strict=True):
        prediction = extract_prediction(f"{preface}\n{answer}\n{closing}", of_output=True)
        assert [item.value for item in prediction.elts] == [1, "a"], (preface, closing)
