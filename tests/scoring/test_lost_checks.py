"""Wrong code must not pass because some of its tests never ran, or failed unseen. All tests here are model-written."""

import shutil

import pytest

from airflow_compass.sandbox.lost_checks import find_lost_check
from tests.scoring.test_program_tests import CASE, PYTHON_FORMS, SHELL_FORMS, misjudged

# The wrong programs pass each row's first test, so that all depends on the second.
FIRST = {"python": "assert add(0, 0) == 0", "javascript": "assert.equal(add(0, 0), 0)", "bash": '[ "$(add 0 0)" = 0 ]'}
PROGRAM = {
    "python": "def add(a, b):\n    return a {} b",
    "javascript": "function add(a, b) {{ return a {} b }}",
    "bash": "add() {{ echo $(($1 {} $2)); }}",
}
CHECK = "assert add(1, 2) == 3"
JS_CHECK = "assert.equal(add(1, 2), 3)"
SHELL_CHECK = '[ "$(add 1 2)" = 3 ]'

LOST = {
    ("python", "never called"): [
        f"def run_tests():\n    {CHECK}",
        f"async def main():\n    {CHECK}\n# main()",
        f"def check(candidate):\n    def test_inner():\n        {CHECK}",
        "def verify(function):\n    assert function(1, 2) == 3",
        "def same(a, b):\n    assert a == b\ndef main():\n    same(add(1, 2), 3)",
        CASE + "    def it_adds(self):\n        self.assertEqual(add(2, 2), 4)",
    ],
    ("python", "no runner collects"): [f"class AddTests:\n    def test_it(self):\n        {CHECK}"],
    ("python", "yields"): [f"def test_it():\n    {CHECK}\n    yield"],
    ("python", "hidden"): [CASE + "    def test_it(self):\n        self.assertEqual(add(0, 0), 0)"],
    ("python", "catches the failure"): [
        f"try:\n    {CHECK}\nexcept AssertionError:\n    print('FAIL')",
        f"try:\n    {CHECK}\nexcept (KeyError, Exception):\n    pass\nelse:\n    print('ok')",
        f"failed = 0\ntry:\n    {CHECK}\nexcept:\n    failed += 1\nprint(failed)",
        "def same(a, b):\n    assert a == b\ntry:\n    same(add(1, 2), 3)\nexcept Exception:\n    pass",
        f"def one():\n    {CHECK}\nfor case in [one]:\n    try:\n        case()\n    except Exception:\n        pass",
        f"with contextlib.suppress(AssertionError):\n    {CHECK}",
    ],
    ("python", "what it seems to"): [
        "assert (add(1, 2) == 3, 'sum')",
        "assert (add(n, 2) == n + 2 for n in range(3))",
        "assert add(1, 2), 3",
        CASE.replace("assertEqual", "assertTrue"),
    ],
    ("python", "nothing looks at"): [
        "add(1, 2) == 3",
        "def test_it():\n    add(1, 2) == 3, 'sum'",
        "math.isclose(add(1, 2), 3)",
        f"def main():\n    try:\n        {CHECK}\n    except AssertionError:\n        return 1\nmain()",
        "def test_it():\n    return add(1, 2) == 3\ntest_it()",
    ],
    ("python", "only prints"): [
        "print(add(1, 2) == 3)",
        "try:\n    add(1, None)\n    print('FAIL')\nexcept TypeError:\n    print('ok')",
        "print('PASS' if add(1, 2) == 3 else 'FAIL')",
        "if add(1, 2) != 3:\n    print('FAIL')",
        "def same(a, b):\n    if a == b:\n        print('ok')\nsame(add(1, 2), 3)",
    ],
    ("python", "nothing waits"): [
        f"async def main():\n    {CHECK}\nmain()",
        f"def work():\n    {CHECK}\nwith ThreadPoolExecutor() as pool:\n    pool.submit(work)",
    ],
    ("python", "no examples"): ["import doctest\ndoctest.testmod()"],
    ("javascript", "never called"): [
        f"function runTests() {{ {JS_CHECK} }}",
        f"const main = async () => {{\n  {JS_CHECK}\n}}\n// main()",
        f"let n = 1; function testAdd() {{ {JS_CHECK} }}",
    ],
    ("javascript", "catches the failure"): [
        f"try {{ {JS_CHECK}; console.log('ok') }} catch (error) {{ console.log('FAIL') }}",
        f"let failed = 0; try {{ {JS_CHECK} }} catch {{ failed++ }}\nconsole.log(failed)",
        f"function run(f) {{ try {{ f() }} catch {{ console.log('FAIL') }} }}\nrun(() => {JS_CHECK})",
        f"async function main() {{ {JS_CHECK} }}\nmain().catch(console.error)",
    ],
    ("javascript", "only prints"): [
        "if (add(1, 2) === 3) console.log('PASS'); else console.log('FAIL')",
        "console.log(add(1, 2) === 3 ? 'ok' : 'no')",
    ],
    ("javascript", "nothing looks at"): ["add(1, 2) === 3", "function testAdd() { return add(1, 2) === 3 }"],
    ("bash", "never called"): [f"main() {{\n    {SHELL_CHECK}\n}}\n# main", f"function verify {{ {SHELL_CHECK}; }}"],
    ("bash", "only prints"): [
        f"{SHELL_CHECK} && echo PASS || echo FAIL",
        f"{SHELL_CHECK} && echo ok\n{FIRST['bash']}",
        f"{SHELL_CHECK} || true",
        f'{SHELL_CHECK} || {{\n    echo "no; exit 1" >&2\n}}',
        "add 1 2 | grep -qx 3 || echo failed",
        f"if {SHELL_CHECK}; then\n    echo PASS\nelse\n    echo FAIL\nfi",
        f'{SHELL_CHECK} || {{ echo FAIL; bad=1; }}\necho "$bad"',
        f'fail() {{ echo "FAIL: $1"; }}\n{SHELL_CHECK} || fail sum',
        'same() {\n    if [ "$1" != "$2" ]; then echo "expected $2"; fi\n}\nsame "$(add 1 2)" 3',
    ],
}

SOUND = {
    "python": [
        f"def close(a, b):\n    assert abs(a - b) < 1e-6\ndef unused():\n    return 1\n{CHECK}",
        f"def test_it():\n    {CHECK}\ndef main():\n    test_it()",
        f"try:\n    add(1, None)\n    assert False\nexcept TypeError:\n    pass\n{CHECK}",
        "try:\n    1 / (add(1, 2) - 3)\n    assert False, 'no error'\nexcept Exception:\n    pass",
        "try:\n    assert add(1, 2) != 3\nexcept AssertionError:\n    pass\nelse:\n    assert False",
        f"try:\n    assert add(1, 2) == 3.5\nexcept AssertionError:\n    {CHECK}",
        f"bad = []\ntry:\n    {CHECK}\nexcept Exception as error:\n    bad.append(error)\nsys.exit(len(bad))",
        f"good = 0\ntry:\n    {CHECK}\n    good += 1\nexcept Exception:\n    print('FAIL')\nassert good == 1",
        "total = add(1, 2)\nif total != 3:\n    print('wrong')\nprint(total == 3)\nassert total == 3",
        "if add(1, 2) == 3:\n    print('ok')\nelse:\n    assert False",
        f"try:\n    add(1, 2) < 'a'\nexcept TypeError:\n    {CHECK}",
        '"""\n>>> add(1, 2)\n3\n"""\nimport doctest\ndoctest.testmod()',
        f"import threading\ndef work():\n    time.sleep(0.05)\n    {CHECK}\nthreading.Thread(target=work).start()",
        f"from concurrent.futures import *\ndef work():\n    {CHECK}\nThreadPoolExecutor().submit(work).result()",
    ],
    "javascript": [
        f"function testAdd() {{ {JS_CHECK} }}",
        f"function close(a, b) {{ assert(a - b < 1e-6) }}\n(function main() {{ {JS_CHECK} }})()",
        f"try {{ {JS_CHECK} }} catch (error) {{ console.log('FAIL'); process.exitCode = 1 }}",
        f"let bad = 0\ntry {{ {JS_CHECK} }} catch {{ bad++ }}\nif (bad) {{ console.log('failed'); process.exit(1) }}",
        "if (add(1, 2) === 3) { console.log('ok') } else { throw new Error('wrong') }",
    ],
    "bash": [
        f"{SHELL_CHECK} && echo ok",
        'total=$(add 1 2 || echo failed)\n[ "$total" = 3 ]',
        f"{SHELL_CHECK} && echo PASS || {{ echo FAIL; exit 1; }}",
        f'same() {{ [ "$1" = "$2" ]; }}\nfail() {{ echo FAIL; exit 1; }}\n{SHELL_CHECK} || fail',
        f'bad=0\nif {SHELL_CHECK}; then echo ok; else echo FAIL; bad=1; fi\n[ $bad = 0 ] && echo "all ok"\nexit $bad',
        'total=$(add 1 2)\n[ "$total" = 3 ] || echo "wrong: $total"\n[ "$total" = 3 ]',
        f"if {SHELL_CHECK}; then echo ok; exit 0; fi\nexit 1",
    ],
}


@pytest.mark.parametrize(("language", "problem"), LOST)
def test_a_check_that_never_runs_or_whose_failure_is_lost_is_found(language, problem):
    for test in LOST[language, problem]:
        assert problem in (find_lost_check(language, [FIRST[language], test]) or ""), test


@pytest.mark.parametrize("language", SOUND)
def test_sound_tests_are_accepted_and_tell_right_from_wrong(language):
    if language == "javascript" and not shutil.which("node"):
        pytest.skip("needs node")
    rows = [[FIRST[language], test] for test in SOUND[language]]
    for tests in [*rows, *{"python": PYTHON_FORMS, "bash": SHELL_FORMS}.get(language, [])]:
        assert find_lost_check(language, [tests] if isinstance(tests, str) else tests) is None
    for operator, score in (("+", 1), ("-", 0)):
        assert (
            misjudged([(PROGRAM[language].format(operator), tests) for tests in rows], score, language=language) == []
        )


def test_a_javascript_object_cannot_stand_in_for_a_plain_value():
    if not shutil.which("node"):
        pytest.skip("needs node")
    results = [
        ("{ valueOf() { return 3 } }", "add(1, 2) == 3"),
        ("new (class add { toString() { return '3' } })()", "Math.abs(add(1, 2) - 3) < 1e-6"),
        ("Object.assign(new Error(), { valueOf: () => 3 })", "add(1, 2) == 3"),
        ("{ toJSON: () => [3] }", "JSON.stringify(add(1, 2)) === '[3]'"),
    ]
    cases = [(f"function add() {{ return {result} }}", f"console.assert({check})") for result, check in results]
    assert misjudged(cases, 0, language="javascript") == []
    money = "class Money { constructor(n) { this.n = n } valueOf() { return this.n } }"
    assert misjudged([(money, "assert.equal(new Money(1) + new Money(2), 3)")], 1, language="javascript") == []


def test_plan_reads_every_row_and_names_the_one_with_a_lost_check(project):
    rows = [{"question": f"Write add. {n}", "test": f"def main():\n    {CHECK}\nmain()"} for n in range(200)]
    rows[150]["test"] = f"def main():\n    {CHECK}\n{FIRST['python']}"
    dataset = {"name": "quiz", "path": project.jsonl("quiz.jsonl", rows).name, "scorer": "code"}
    result = project.run(models=[project.recorded(["pass"] * len(rows))], datasets=[dataset])
    assert result.status == 2
    assert "quiz.jsonl, line 151: its tests could pass wrong code: `def main():" in result.err
    assert "Call it, or remove it." in result.err
