"""What is wrong with a check, and the fix, in the words that all languages share."""

import re

NEVER_CALLED = "holds checks, but is never called. Call it, or remove it."
SWALLOWED = "catches the failure of a check, and goes on. Remove the handler, or raise the error again."
ONLY_PRINTED = "only prints how a check went. Make a failure end the tests, with {}."
UNUSED_RESULT = "has a result that nothing looks at. Assert on it."

VERDICT_WORD = re.compile(
    r"(?<![a-z])(?:pass(?:ed)?|fail(?:s|ed|ure)?|ok|success|wrong|(?:in)?correct|mismatch|expected)(?![a-z])|[✓✔✅✗✘❌]",
    re.I,
)
"""Shows that printed text tells how a check went."""
PRINTED_FAILURE = re.compile(r"(?:FAIL|Fail|[Tt]est.* failed|[✗✘❌])(?!.*as expected)")
