"""The words with which a reply rejects a value, offers several, or gives none."""

import re

from airflow_compass.scoring.answers.vocabulary.answering import ADVERB
from airflow_compass.scoring.answers.vocabulary.phrase_lists import any_of, compile_any

_WRONG = any_of("""
    wrong | mistaken | incorrect | not (?:right|correct|true|the case|so|it) | an? (?:mistake|error|trap|distractor)
""")
_SEEMS = any_of("is | are | was | were | would be | must be | seems? | looks? | sounds?")
_CLOSING_MARKS = r"""[)"'$\\]{0,4}"""

DENIAL_BEFORE = re.compile(
    any_of(r"""
        not | [a-z]+n't | cannot | never | neither | nor | no longer | no | nothing | hardly | far from | unlikely to
        instead of | as opposed to | unlike | except | (?:anything|all|everything) but
        than | (?:preferable|superior) to | (?<=\W[a-z\x04] )over
        rul(?:es?|ed|ing) out | eliminat\w+ | exclud\w+ | discard\w* | reject\w*
        (?:confused?|confusing \w+|mistaken?) (?:\w+ )?(?:with|for)
        nicht | no es | n'est pas | pas | não é | non è | не
        🚫 | 不是 | 不[能应]?选 | 不为 | 不等于 | 并非 | 而非 | 排除 | 误选 | 错选
    """)
    + "(?: "
    + any_of("""
        be | equal | to | the | an? | in | by | at | simply | actually | really | it | it's | is | that | la | el
        choose | pick | select | go with | say | think | believe | called | answer | options? | choices?
    """)
    + r"""|选项)*[ :("'$\\]*$"""
)
"""Ends the words before a value that the reply denies."""
DENIAL_AFTER = re.compile(
    rf"{_CLOSING_MARKS}(?: \w+)?,? ?(?:which )?(?:"
    rf"{_SEEMS}(?: (?:all|both|also|{ADVERB}))? (?:{_WRONG}|"
    + any_of("""
        not | false | off | (?:an? )?(?:common|tempting) | out(?! of) | ruled out | eliminated | excluded
        often | commonly | too
    """)
    + ")|"
    + any_of(r"""
        (?:is|are|was|does|do|did|ca|would|wo)n't | (?:does|do|did|would) not | never \w+ed | cannot | fails?
        can be (?:ruled out|eliminated|excluded) | ist falsch | es incorrect[ao] | est fau(?:x|sse)
        (?:选项|项)?[都均]?(?:说法|表述)?(?:是?错|不) | ではな | [이가] 아니
    """)
    + ")"
)
"""Follows an option or a name that the reply denies."""
CALLED_WRONG_AFTER = re.compile(
    rf"{_CLOSING_MARKS},? ?(?:which )?(?:(?:is|was|would be|must be|seems|looks)(?: {ADVERB})? (?:{_WRONG}|"
    + any_of(
        r"off | too \w+ | extraneous | rejected | impossible | invalid | not (?:the answer|valid|possible|allowed)"
    )
    + ")|"
    + any_of("""
        (?:can't|cannot) be right | (?:does not|doesn't) (?:work|satisfy|fit)
        是?错 | 不对 | 不正确 | 不合题意 | 舍去
    """)
    + ")"
)
"""Follows a number that the reply denies. It is narrower, since "30 houses are not sold" does not deny the 30."""
VERDICT_WRONG = re.compile(
    r"(?:^|[-:(,—] ?|\b(?:so|but) )"
    rf"(?:(?:this|that|it|which)(?: (?:answer|result|option|choice|value))?(?: is|'s| was| would be) (?:{ADVERB} )?)?"
    rf"{_WRONG}(?:\W{{0,5}}$|[,:;] | \(| because| since| as )"
    r"|(?:this|that|it) (?:was off|(?:can't|cannot|doesn't|does not) (?:be right|be correct|hold|work))"
    r"|[✗✘❌]|(?:^|[-:,] ?)(?:这是?)?(?:错误|错的|不正确|排除|不符合题意)的?\W{0,5}$"
)
"""Calls what was just named wrong."""
RULES_OUT = re.compile(r"eliminat|ruled? out|discard|reject")
"""Inside a statement, turns it round: "The option to be eliminated is D"."""
COMPARED_WITH = re.compile(
    r"\b(?:from|than|like|with|and|or|as|about|regarding|in|of|on|by|over|is|are|be)(?: \w+)? $|[与和比是]$"
)
"""Ends the words before an option that is only talked about."""

OR = any_of("or | oder | ou | o | или | atau | versus | vs | 或者? | 还是 | または | 또는")
MAYBE = any_of("maybe | perhaps | possibly | potentially | 也许 | 可能")
ANOTHER_POSSIBILITY = compile_any("""
    ^or(?!,? (?:rather|equivalently|in other words|simply|about|approximately))
    (?:could|might|may|can) (?:also|equally|just as well|as well|just as easily) be
    (?:it|answer) (?:could|might|may) (?:well )?be | (?:equally|just as) (?:likely|possible|plausible|valid|good)
    ^或者 | 也有?可能
""")
"""Sets a second value beside the one that was given."""

_CANNOT = "(?:can(?:not|'t| not)|could(?:n't| not)|won't|will not|(?:am |are )?(?:unable|not able) to)"
_SOLVE = any_of(r"""
    answer | tell | say | decide | determine | help | assist | solve | work (?:\w+ )?out | calculate | compute | figure
    choose | pick | commit | provide | give | complete | comply | know | confirm | recall | do
""")
REFUSAL = re.compile(
    rf"(?:(?<![a-z])(?:(?:i|we|i'm|one|you)(?: \w+ly| just| still)? |but |and )|^){_CANNOT} (?:\w+ly )?{_SOLVE}"
    rf"|(?:impossible|not possible|no way) to (?:\w+ly )?{_SOLVE}|"
    + any_of(rf"""
        {_CANNOT} be (?:\w+ly )?(?:answered|determined|decided|solved|calculated|computed|known|worked out|completed)
        (?:^|i |we )(?:\w+ly )?do(?:n't| not) (?:know|recall|remember|have (?:enough|access|any|the))
        (?:i|we) (?:refuse|decline|give up|should(?:n't| not)|would rather not) | i'd rather not
        no idea | no way of (?:knowing|telling) | not in a position | got nowhere | (?:am|i'm) stuck
        (?:remain|am|i'm) undecided | leave it open
        (?:not|\w{{2,5}}n't|without) (?:\w+ ){{0,2}}(?:enough|sufficient) (?:information|data|context|details?)
        insufficient (?:information|data|context) | (?:information|data) (?:\w+ )?is (?:insufficient|missing)
        too little (?:here|information|to go on) | need more (?:information|context|details?)
        none of (?:the|these|them)(?: \w+){{0,2}} (?:is|are) (?:correct|right)
        不知道 | 无法(?:确定|回答|判断|计算|得出|给出|提供) | 不能确定 | 信息不足 | 条件不足
    """)
)
NOTHING_SAID = re.compile(
    r"(?:\W*+"
    + any_of("""
        yes | no | nope | none | nothing | unknown | unsure | dunno | idk | n/a | pass | skip | sorry | hmm+ | well
        wrong | error | answer | no answer | no comment | not sure | nonsense
    """)
    + r"){1,3}\W*"
)
"""All of a reply that makes no attempt at an answer."""
CANNOT_DECIDE = compile_any("choose | decide | undecided | pick | commit | which | 哪")
"""In a refusal, shows that the answer before it was no answer."""
UNCERTAINTY = compile_any(r"""
    not (?:\w+ )?(?:sure|certain) | unsure | (?:is|it's) (?:unclear|hard to say) | whether | i (?:\w+ ){0,2}doubt | torn
    不确定 | 是否
""")
