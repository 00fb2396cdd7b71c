"""The words with which a reply gives an answer."""

import re

from airflow_compass.scoring.answers.vocabulary.phrase_lists import any_of, compile_any

ADVERB = any_of("""
    therefore | thus | then | hence | actually | indeed | clearly | definitely | certainly | obviously | really
    simply | just | still | now | (?:most )?(?:likely|probably) | in fact | of course | instead
    exactly | precisely | about | approximately | roughly | around
""")
_MODAL = any_of("would | should | must | will | (?:has|ought|appears|seems|looks|turns out|comes out|is going) to")
# After "the answer is", these words say something about the answer and do not give it.
_ABOUT_THE_ANSWER = any_of("""
    obtained | found | calculated | computed | derived | based | expected | asked | needed | required | supported
    clear | in the | correct | right | wrong | incorrect | consistent | verified | confirmed | reasonable | as follows
""")
_IS = (
    rf"(?:{ADVERB} )?(?:is|are|remains|becomes|{_MODAL}(?: {ADVERB})? be|comes (?:out )?to|equals)(?![a-z])"
    rf"(?! {_ABOUT_THE_ANSWER})"
)
_BEST = (
    r"(?:correct|right|best|final|closest|only (?:correct|valid|right|remaining|possible)|selected|chosen|my(?: \w+)?"
    r"|most (?:\w+ )?(?:appropriate|accurate|likely|suitable|plausible|reasonable|fitting|logical|probable))"
)
_CHOICE = "(?:option|choice|letter|one|statement|pick|selection|response|result|guess)s?"
_NOT_OURS = ("wrong", "incorrect", "tempting", "common", "each", "every", "possible", "other", "their", "your")
_ANSWER = "(?<![a-z])" + "".join(f"(?<!{word} )" for word in _NOT_OURS)
# Such as "to this question" and "that fits best".
_DETAIL = r"(?:,? (?:to|for|of|in|that|which|here|among|from|therefore|then|i|we)\b[^.:=]{0,60}?)?,?"

_FOREIGN_ANSWER = any_of("""
    (?:end)?antwort | lösung | richtige option | respuesta | réponse | risposta | resposta | antwoord | svar(?:et)?
    (?:opción|option|opzione|opção|alternativa) (?:correcta|correcte|corretta|correta)
    odpowiedź | odpověď | cevap | yanıt | jawaban(?:nya)? | jawapan | jibu | ìdáhùn | răspuns(?:ul)? | vastaus | válasz
    đáp án | câu trả lời | ответ | правильный вариант | відповідь | απάντηση
""")
_FOREIGN_IS = "(?:ist|lautet|wäre|es|sería|est|serait|è|é|är|er|is|to|je|adalah|ialah|ni|este|on|là|это|είναι)"
# In these languages the verb may come last, so the noun alone announces the answer.
_ASIAN_ANSWER = any_of("""
    정답 | 답(?=[은:]) | 正解 | 答え | 解答 | 回答(?=:) | คำตอบ
    उत्तर | जवाब | উত্তর | సమాధానం | జవాబు
    الإجابة | الجواب | پاسخ | התשובה
""")

_SENTENCES = [
    rf"{_ANSWER}answers?(?: (?:choice|option|letter)s?(?= is| are))?{_DETAIL} {_IS} ?:?",
    rf"(?<![a-z]){_BEST} {_CHOICE}{_DETAIL} {_IS} ?:?",
    rf"(?<![a-z])the (?:only )?(?:option|choice|letter)(?: (?:that|which) (?!is not|does)[^.:=]{{1,60}}?)? {_IS} ?:?",
    rf"(?<![a-z])(?:final|end) (?:result|value|total|count)(?: of [^.:=]{{1,80}}?)? {_IS} ?:?",
    r"(?<![a-z])(?:chang|revis|updat|correct|switch)(?:e|ed|ing)? (?:my|the|our) (?:answer|choice) to\b",
]
_LABELS = [
    rf"""{_ANSWER}(?:answer|ans|answers(?= ?:))(?: (?:choice|option|letter))?(?: \([^()]{{1,30}}\))?["']? ?"""
    "(?::|=>?|→|[-—] )",
    rf"""(?<![a-z]){_BEST}[ _](?:option|choice|letter|result|statement|pick)s?["']? ?:""",
    r"^final (?:value|total|count|number|figure|amount) ?:",
    r"^(?:choice|option|selection|selected|chosen|verdict|result(?=:\s*\S+(?: \S+)?$)) ?:",
    r"^(?:the |my )?(?:final |correct |short )?answers?$|^(?:solutions|roots):?$|^ans\.",
    rf"{_FOREIGN_ANSWER}(?: \w\w+){{0,2}} ?(?::|[-—] )",
    rf"{_ASIAN_ANSWER}[^\s:]{{0,12}}(?: [^\s:]{{1,20}})? ?:",
    r"[【〖「\[](?:(?:正确|参考|最终|标准)?答案|正确选项)[】〗」\]] ?:?",
    r"(?<!错误)答案(?= ?[(a-z\d-]{1,20}\W{0,3}$)|^(?:最终|正确)?答案$",
    r"(?<!错误)(?<![解回作])答案?(?:选项)? ?:|(?<!不)(?:正确|最佳)的?选项 ?:",
]
_FOREIGN_SENTENCES = [
    rf"{_FOREIGN_ANSWER}(?: \w\w+){{0,3}}? {_FOREIGN_IS}(?!\w) ?:?",
    rf"{_ASIAN_ANSWER}(?:은|는|は|คือ|(?: \S{{1,20}})? (?:هي|هو|היא)| (?:है|হল|হলো|হচ্ছে))?",
    r"(?<!错误)(?<!错误的)答案(?:选项)? ?(?:应该|应当|应|就|只能|也)?(?:是|为|选) ?:?",
    r"(?<!不)(?:正确|最佳|最合适|最恰当|符合题意)的?(?:选项|一项)?(?:应该|应)?(?:是|为|有|包括) ?:?",
    r"(?<![不错别误可候筛挑入当])选择?(?![项择取出用]) ?:?(?= ?[(【]?(?:选项)?[a-z])",
]
_CHOOSING = rf"(?<![a-z])(?:i|we)(?:'ll|'d|'m| will| would| am| should| must)?(?: {ADVERB})? " + any_of("""
    choos(?:e|ing) | chose | pick(?:ing)? | select | take | go(?:ing)? with
    settl(?:e|ing) on | opt(?:ing)? for | vote for
    stay with | stick with | recommend
""")
STATEMENT = re.compile(
    "|".join([*_SENTENCES, f"(?P<label>{'|'.join(_LABELS)})", *_FOREIGN_SENTENCES, f"(?P<choosing>{_CHOOSING})"])
)
"""Announces the answer: in a sentence, with a `label` such as "Answer:", or by `choosing`."""

_OWN_ADJECTIVE = rf"(?:the|my|our|an?|{_BEST}|true|actual|real|only|short|simplified|exact|numerical|overall|{ADVERB})"
_ENDORSING = any_of("""
    think | believe | conclude | see | find | say | guess | know | determine | have | sure | confident | clear
    means? | shows? | follows | suggests? | indicates? | confirms? | implies | tells us
    so | and | but | that | thus | hence | therefore | then | is
""")
ENDORSES = re.compile(rf"(?:^|[^a-z ]|{_ENDORSING})(?: ?{_OWN_ADJECTIVE}\b){{0,4}} ?$")
"""Ends the words before a statement that the reply makes its own. Others, as in "the trap answer", may not."""
ARTICLES_ONLY = re.compile(rf"(?:[\W_]|(?:{_OWN_ADJECTIVE}|la|le|die)\b|最终|正确|本题|此题)*+")
"""Opens a statement without saying anything of its own."""
FILLER = re.compile(
    r"""(?:a: ?)?(?:[\s:,"'「『~≈]|l'|\\approx|"""
    + any_of(f"""
        {ADVERB} | that | either | both | between | only | equal to | i think | i believe | it is | it's
        (?:the )?(?:option|letter|choice|number)s? | opción | opzione | opção | alternativa | letra | lettre | вариант
        a(?= letra| alternativa| opção) | la | el | le | die | der | das | il | also | donc | etwa
    """)
    + "|选项|大?约)*"
)
"""May stand between a statement and its value."""
NONE_OF_THEM = re.compile(
    r"\W*+"
    + any_of("""
        none | neither | no (?:correct|answer|option|solution) | unknown | undetermined | n/a
        not (?:listed|given|among) | 无(?![穷限数理]) | 没有 | 题目有误 | 以上[都均]不
    """)
)
"""Stands where the answer should be, and says that there is none."""

POINTER = re.compile(
    rf"(?:(?<![a-z])(?:(?:it|that|this)(?:'s| {_IS})|(?:result|solution|total|value) {_IS}"
    rf"|{_BEST}(?: \w+){{0,2}}{_DETAIL} {_IS})|"
    + any_of("""
        i(?:'d| would)? (?:suggest|say|think|believe|guess|get|got|meant?) | i now (?:get|have|find)
        we (?:get|obtain|find|end up with) | choose | pick | select | makes? (?:that|it) | call it
        should (?:read|say) | (?:should|must|has to|ought to) (?:be|have been)
        (?:matches|corresponds to|points to|leads to|aligns with|evaluates to|gives)(?: us)?
        (?:leaves|leaving)(?: us)?(?: with)? | left with | only | so | therefore | thus | hence
        应该是 | 改为 | 改成 | 改选 | 应为 | 应是 | 所以是 | 只有 | 对应 | 即
    """)
    + ")[,:]?"
)
"""Points to a value without calling it the answer."""
IS_BEFORE = re.compile(r"(?:\b(?:is|are|be|equals|ist|est|es)|是|为):? ?(?:the |an? )?[$\\(]*$")

APPROVAL = re.compile(
    rf"[^,;]{{0,3}}?(?:(?<![a-z]){_IS} (?:the |my |our )?(?:{_BEST}|answer|winner|true|(?<=the )(?:one|most \w+))\b|"
    + any_of(rf"""
        (?:is|are) (?:{ADVERB} )?(?:correct|right) | (?:has|gives|shows|uses|follows) the (?:correct|right|best)
        as (?:my|the) (?:final )?answer | it is(?=\W*$) | wins | the one
        the (?:right|correct|best) (?:answer|choice|option|one)
        (?:fits|matches|describes \w+) best | best (?:fits|matches|describes|explains|answers)
        ist (?:richtig|korrekt) | es (?:la )?correct[ao] | est (?:correcte?|la bonne)
        [都均]?(?:是对的|是正确|(?:说法|表述)?正确|最?符合题意|当选|为正确答案|是答案) | が正解 | [이가] 정답
    """)
    + ")"
)
"""Follows a value and calls it right."""
VERDICT_RIGHT = re.compile(
    r"(?:^|[-:(,—] ?|\bso )(?:(?:this|that|it|which)(?: \w+)?(?: is|'s) (?:the |indeed )?)?(?:correct|right)"
    r"(?: answer| one| option| choice)?(?:\W{0,5}$|[,:] | \()"
    r"|[✓✔✅]|: true\W{0,5}$|[-:,] ?(?:正确|当选|符合题意)"
)
"""Calls the line's subject right, as in "B. Mercury: correct"."""
ALSO_RIGHT = compile_any("""
    also (?:correct|right|true|valid|applies|belongs|fits|qualifies|counts) | (?:correct|right) (?:too|as well)
    也(?:正确|对|符合)
""")
ANOTHER_PART = re.compile(any_of("(?:an)?other | second | third | last | 另一") + r"(?: \w+){0,2}(?: is|:| ?=|是|为)")
"""Brings in one more part of an answer, such as a second root."""
AND = any_of(r"and | und | et | y | as well as | along with | plus | 和 | 与 | 以?及 | & | (?<=\) )\+")
