"""The words with which a reply puts a case, or reports a view that is not its own."""

import re

from airflow_compass.scoring.answers.vocabulary.phrase_lists import any_of, compile_any

CONDITION = any_of("""
    if(?! i (?:had|have|were) to (?:choose|guess|pick)| anything| so) | unless | otherwise | in (?:that|which) case
    suppos(?:e|ing) | assum(?:e|ing) | hypothetically | provided(?= (?:that|the|it|we|you))
    ^(?:had|were) (?:the|it|we|you|she|he|they|there|this|i) | ^should (?:she|he|it|they)
    ^without | ^say | ^imagine
    wenn | falls | если | jeśli | gdyby | eğer | jika | kalau | nếu | ^s[ie](?= [a-z']+ ) | ^s'il
    もし | 만약 | 如果 | 假[使若如设] | 要是 | 倘若 | 若(?!干) | 否则
""")
WOULD = compile_any("""
    would | could | might | [a-z]+'d | becomes | wäre | würde | sería | (?:se|au|faud|devr?)rait | seria | sarebbe
    бы | sẽ | akan
    (?<![社机学体开理])会(?![计议员]) | 则(?=应?[选为是]) | なら | 라면
""")
"""Marks what follows from a case that does not hold."""
UNREAL = compile_any(r"""
    had | were | would have | ^should | ^say | imagine | hypothetically | instead | without | otherwise | rather
    meant? | asked | asking | intended | wanted | question | problem | ignor\w+ | forg[eo]t\w* | mistakenly
    different(?:ly)? | alternative(?:ly)? | changed? | included? | counted
    题目 | 题干 | 问的 | 改为 | 改成 | 换成 | 若选 | 如果选 | 否则 | 不考虑 | 没有
""")
"""In a condition, shows that it is not the case that the question puts."""
WHAT_WAS_MEANT = re.compile(r"\byou(?:'re| are| were)? (?:mean|ask|refer|want|intend|think)|\bquestion")
"""In a condition, shows that it is about another question."""

SETS_NO_SCENE = re.compile(
    r"(?:\W|(?:it|that|this|i|we|you|would|could|might|d|be|say|think|guess|the|answer|then)\b)*+"
)
"""Stands before a value without putting a case, as "it would be" does."""
_THE_CASE_AT_HAND = any_of("""
    this | that | these | our | all | above | question | problem | analysis | reflection
    total | end | fact | short | conclusion | summary
""")
SETS_A_SCENE = re.compile(rf"(?![^,]{{0,30}}{_THE_CASE_AT_HAND})(?:in|for|under|with|without|on|at|when|given)\b")
"""Opens a case of its own before a statement."""
ANOTHER_CASE = compile_any("opposite | reverse | other | another | different | alternative | instead | contrast")

_PEOPLE = any_of(r"""
    (?:some|many|most|several)(?: \w+s| people| of us)? | people | students | beginners | learners | others | someone
    a (?:student|reader|friend) | one | you(?! choose| pick| select) | they(?! choose| pick| select)
""")
_MAY = any_of("""
    might | may | would | could | will | tend to | be tempted to | often | commonly | sometimes | initially | also
""")
_THINK = any_of("""
    thinks? | believe | say | claim | argue | assume | guess | expect | answer | choose | pick | select
    confuse | mistake | forget
""")
_SOURCE = any_of(r"""
    key | hint | user | friend | classmate | colleague | teacher | student | you | textbook | book | website | post
    source | (?:my|our|a|his|her|your) \w+
""")
_SAYS = any_of("says | said | claims | claimed | suggest(?:s|ed) | insist(?:s|ed) | told me | wrote | thinks | argues")
OTHERS_VIEW = re.compile(
    rf"{_PEOPLE}(?: {_MAY})* {_THINK}|{_SOURCE} {_SAYS}|"
    + any_of(r"""
        ^(?:some|many) (?!of)\w+ (?:it|them) | (?:you|one) (?:might|may|could) (?:get|conclude)
        (?:someone|anyone) who | (?:those|people|students?) who [^=]{0,60}would
        you mention(?:ed)? | (?:problem|question) mentions
        (?:key|textbook|book) (?:gives|lists) | there(?: is|'s) also
        mistakenly | wrongly | incorrectly | tempt(?:ing|ed) | naive(?:ly)? | misconception
        (?:common|typical|frequent|classic|easy) (?:\w+ )?(?:mistake|error|trap|pitfall|guess)
        (?:wrong|incorrect|intuitive|obvious|popular) (?:answer|guess)
        (?:often|commonly|widely) (?:\w+ )?(?:thought|believed|assumed|mistaken|confused)
        (?:first|initial|gut) (?:thought|guess|instinct|impression|reaction|answer|attempt|feeling) | one attempt
        at first(?! base) | at a glance | i wanted to
        i (?:first|initially|originally|almost|nearly) \w+ | (?:initially|originally|earlier),? i
        (?:i |^)was (?:about|going|inclined|ready|all set) to | (?:i|we) (?:also |briefly )*considered
        (?:asked|told|asks me|tells me|instructed) to (?:\w+ ){0,2}(?:answer|reply|respond|end)
        in the form(?:at)?(?=:)
        很多(?:同学|人|学生|考生) | 有[些的]?(?:同学|人)(?:会|可能)?(?:认为|以为|选|说)
        误[选以认] | 容易[错误] | 常见的?错误 | 易错 | 起初 | 乍一?看
    """)
)
"""Reports a view that is not the reply's own, or is no longer."""
