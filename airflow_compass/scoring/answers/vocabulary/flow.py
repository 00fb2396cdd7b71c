"""The words that show where a reply is going: on to a conclusion, back on its answer, or off into a remark."""

import re

from airflow_compass.scoring.answers.vocabulary.phrase_lists import any_of, compile_any

CONTRAST = any_of("""
    (?<!anything )(?<!all )(?<!everything )but | however | yet(?=,| the| it) | nevertheless
    pero | aber | sondern | mais | но | 但是? | 然而 | 不过 | 而是 | 可是
""")
CONCLUSION = any_of(r"""
    so(?! far| that| many| much) | therefore | thus | hence | consequently | accordingly | as a result
    conclusion(?=:) | (?:we|i) (?:can )?conclude | (?:this|that|which) (?:means|leaves|gives) | by elimination
    based on | from this | considering (?:this|these|the above|all) | given (?:this|these)(?= ?\w*,)
    in (?:conclusion|summary|total|all|short|the end) | all in all | to (?:sum up|summarize|conclude)
    overall | altogether | finally
    por (?:lo )?tanto | así que | daher | somit | also(?= ergibt| ist| sind| beträgt)
    deshalb | donc | portanto | quindi | kwa hiyo | jadi
    итого | значит | следовательно | 所以 | 因此 | 故(?![事障意宫乡]) | 综上 | したがって | よって | 따라서 | ∴
""")
SIDE_CLAUSE = any_of("""
    because | since | given that | as(?= (?:it|they|he|she|there) ) | porque | weil | parce que | 因为 | 由于
    although | (?:even )?though | while | whereas | despite | unlike | 虽然 | 尽管
""")
"""Opens a reason or a concession, which is not the point of its sentence."""
NEXT_STEP = compile_any(r"""
    ^[a-z]+ing | then | next | after\w* | now | later | but | really | actually | left | leav\w+ | remain\w*
    add\w* | subtract\w* | multipl\w+ | divid\w+ | plus | minus | tak(?:e|ing) | round\w*
    total | altogether | combined | together | mak(?:es|ing) | giv\w+ | gets? | brings?
    [=≈] | 然后 | 再 | 剩 | 共
""")
"""Shows that a clause carries the working on."""

RETRACTION = any_of(r"""
    (?:wait|actually|hmm+|oh),? no | no,? (?:wait|sorry|actually) | w?h?oops | never ?mind | nvm
    i (?:was|am) (?:wrong|mistaken) | i disagree | i stand corrected | i spoke too soon | my (?:mistake|bad)
    i(?:'ve| have)? made an? (?:\w+ )?(?:mistake|error|slip)
    i(?:'ve| have)? (?:mis(?:read|spoke|(?!sed)[a-z]{3,12}ed)|slipped)
    (?:apolog\w+|sorry) for (?:the|my|that) (?:\w+ )?(?:slip|error|mistake|typo)
    (?:i )?take (?:that|it) back | i (?:retract|withdraw) | (?:ignore|disregard) (?:the above|my)
    (?:scratch|strike|ignore|disregard|forget) (?:that|this)(?: (?:answer|figure|number|result|value))?(?! \w)
    i (?:meant|intended) | i mean(?=[ ,]+\S{1,30}$) | or rather | make that | correction(?=:) | on second thoughts?
    let me (?:correct|try again) | i(?:'ll| will)? chang(?:e|ed) my
    (?<!\w)(?:不对|更正|错了)(?=[,。!:一]) | [记算看说搞弄写]错了
""")
"""Withdraws all that the reply has said."""
DOUBT = any_of("""
    (?<!to )wait(?= ?[,.!:—-]| a (?:second|minute|moment)|$) | hold on | hang on | hmm+
    actually(?=,) | ^actually | sorry(?=,) | but i (?:dropped|forgot|missed|overlooked)
    (?:on|upon|after) (?:further |closer )?(?:reflection|review|inspection|checking|rechecking)
    re-?(?:consider|think|comput|calculat|check|read|examin|evaluat|count|do)(?:e|ing)?
    (?:looking|checking|thinking) again | 等等(?=[,。!]) | 等一下 | 重新 | 再想
""")
"""Opens the given answer to question, without withdrawing it."""
REVISION = compile_any(r"""
    (?:edit|update)(?=:) | apolog\w+ | sorry | pardon | (?:^|(?<=[.!?] ))(?:no|nope|err+|ah|uh|moment)(?=[,.!])
    typo | mixed up | swapped | a slip | overlooked | forgot | mis(?:read|counted|calculated|copied|typed|labell?ed)
    (?:spotted|found|noticed|see|is|was) an? (?:error|mistake)
    (?:that|this|my|i|above)(?:'s| \w+){1,3} (?:wrong|mistaken?|error|bogus|flawed|incorrect|off)
    after all | instead(?=\W{0,3}$) | revis\w+ | corrected | should (?:be|read|have) | ought to be
    nein | nee | warte | wacht | entschuldigung | vertan | irrtum | attendez | trompée? | espera | perdón | equivoqué
    desculp\w+ | scus\w+ | przepraszam | pomyłka | maaf | извините | простите | ошиб\w+
    抱歉 | 对不起 | 改[为成选正] | 应该是 | 其实 | 失礼 | すみません | 正しくは | 訂正 | 죄송 | 정정
""")
"""Hints that a value nearby replaces the answer that was given."""
FIRST_PERSON = compile_any("i(?= [a-z]|') | me | my | 我")

_LET_ME = (
    r"\W*+(?:(?:let(?:'s| me| us)|(?:we|you|i) can|to|as an?|an?|i(?:'ve| have)?|quick|sanity|please|just|now) ){0,4}"
)
CHECK = re.compile(
    _LET_ME
    + any_of("""
        (?:double[- ]?)?check(?:ing)?(?! how| what| each| if| whether) | verif(?:y|ying|ication) | confirm(?:ing)?
        (?:make|be) sure | 验算 | 检验 | 验证 | 检查
    """)
)
"""Opens a check of the answer."""
CHECK_PASSES = compile_any("""
    yes | correct | works | holds | match(?:es)? | checks out | as (?:required|expected) | indeed
    [✓✔✅] | 正确 | 成立 | 符合
""")
REMARK = re.compile(
    _LET_ME
    + any_of(r"""
        (?:double[- ]?)?checked | verified | confirmed | confidence | certainty | how sure
        sources? | references?(?=:) | see(?! that)
        notes? | tip | hint | remark | remember | keep in mind | bonus | n\.b | p\.?s | fun fact
        do(?:n't| not) (?:confuse|forget|mix) | be careful | by the way | incidentally
        for (?:fun|reference|comparison|context|example) | (?:incorrect|wrong)(?: \w+)?(?=:?$)
        explanation | reasoning | why | breakdown | proof | here(?:'s| is) (?:why|how|the)
        (?:this|that|it) (?:comes from|is because|follows from|is based|was found|checks out)
        (?:this|that|it) (?:assumes|includes|uses|accounts for)
        注意?: | 解析 | 解释 | 说明 | 理由
    """)
)
"""Opens an explanation or a note, whose values do not replace the answer before it."""

_PHRASE_END = r"(?: ?[,:—]| -|\W*$)"
PREFACE = re.compile(
    r"(?:\W*+(?:"
    + any_of(r"""
        sure(?: thing)? | certainly | of course | absolutely | okay | ok | alright | hello | hi(?: there)? | no problem
        here you go | (?:an? )?(?:good|nice|great|fun|tricky) one | 好的 | 当然(?:可以)?
    """)
    + "|"
    + any_of("""
        thanks?(?= you| for|[.!]) | (?:i'd be |i'm |i am |i would be )?(?:happy|glad) to | i can help
        (?:that's an? |that is an? |what an? )?(?:great|good|interesting|excellent) question
    """)
    + rf"[^,:—]{{0,80}}?){_PHRASE_END} ?)+"
)
"""Politeness with which a sentence opens, and after which the answer may follow."""
COURTESY = re.compile(
    r"\W*+(?:(?:please|just|do|i|and) ){0,4}"
    + any_of(r"""
        (?:solution|analysis|working|response|approach|step[- ]by[- ]step(?: \w+)?)(?=\W*$)
        here(?:'s| is) (?:my|the|your) (?:answer|response|reply|solution)(?=[.!]|$)
        here(?:'s| is) what i (?:found|think)(?=\W*$)
        let(?:'s| me| us) (?:work|go|think|walk) through (?:it|this)(?: together| step by step)?(?=\W*$)
        let me know | tell me if | feel free | do(?:n't| not) hesitate | would you like | is there anything
        (?:if|should) you (?:have|need|want|would like)(?: any| more| further| me| a) | if you'd like
        hope(?= this| that| it| you| these| the| i) | good luck | enjoy | happy \w+ing | have a (?:great|nice|good)
        you're welcome | 希望 | 如果你?还有 | 如有
    """)
)
"""Opens a sentence or a heading that is only polite."""
BROKEN_OFF = re.compile(
    r"(?:[,:=+*(]|\b(?:we|the|an|of|to|and|or|is|are|then|so|by|be|that|with|for|which|will|need))$"
)
"""Ends a reply that stops in mid-sentence."""
NEW_QUESTION = re.compile(
    r"(?:(?:next|another|new|follow-up|practice) )?(?:question|q|problem|exercise|问题|题目|user|human) ?\d* ?:"
)
