"""The words by which a reply shows what it means: that it answers, supposes, quotes, rejects or takes back.

Each pattern is matched against a clause in lower case. To teach the reader a new wording, add it to its class here.
"""

import re

from airflow_compass.scoring.answers.markup import BOX_OPEN


def _any_of(english: str, unspaced: str = "") -> str:
    """Return a pattern of whole words, or of words in scripts that put no spaces between them."""
    words = rf"(?<![a-z])(?:{english})(?![a-z])"
    return f"(?:{words}|{unspaced})" if unspaced else words


# Giving an answer

_ADVERB = (
    "(?:therefore|thus|then|hence|actually|indeed|clearly|definitely|certainly|obviously|really|simply|just|still|now"
    "|(?:most )?(?:likely|probably)|in fact|of course|instead|exactly|precisely|about|approximately|roughly|around)"
)
_IS = (
    rf"(?:{_ADVERB} )?(?:is|are|remains|becomes|(?:would|should|must|will|has to|ought to|appears to|seems to"
    rf"|looks to|turns out to|comes out to|is going to)(?: {_ADVERB})? be|comes (?:out )?to|equals)(?![a-z])"
    r"(?! (?:obtained|found|calculated|computed|derived|based|expected|asked|needed|required|supported|clear|in the"
    r"|correct|right|wrong|incorrect|consistent|verified|confirmed|reasonable|as follows)\b)"
)
_NOT_OURS = "".join(
    f"(?<!{word} )"
    for word in "wrong incorrect tempting common popular intuitive naive each every possible other their your".split()  # noqa: SIM905
)
_BEST = (
    r"(?:correct|right|best|final|closest|only (?:correct|valid|right|remaining|possible)|selected|chosen|my(?: \w+)?"
    r"|most (?:\w+ )?(?:appropriate|accurate|likely|suitable|plausible|reasonable|fitting|logical|probable))"
)
_FOREIGN_ANSWER = (
    "antwort|endantwort|lösung|respuesta|réponse|risposta|resposta|antwoord|svar(?:et)?|odpowiedź|odpověď|cevap|yanıt"
    "|jawaban(?:nya)?|jawapan|jibu|ìdáhùn|răspuns(?:ul)?|vastaus|válasz|đáp án|câu trả lời|ответ|відповідь|απάντηση"
    "|(?:opción|option|opzione|opção|alternativa) (?:correcta|correcte|corretta|correta)|richtige option"
)
_FOREIGN_IS = "ist|lautet|wäre|es|sería|est|serait|è|é|är|er|is|to|je|adalah|ialah|ni|este|on|là|это|είναι"
_UNSPACED_ANSWER = (
    "정답|답(?=[은:])|正解|答え|解答|回答(?=:)|उत्तर|जवाब|উত্তর|సమాధానం|జవాబు|คำตอบ|الإجابة|الجواب|پاسخ|התשובה"
)

STATEMENT = re.compile(
    "|".join(
        [
            rf"(?<![a-z]){_NOT_OURS}answers?(?: (?:choice|option|letter)s?(?= is| are))?"
            rf"(?:,? (?:to|for|of|in|that|which|here|therefore|then|i|we)\b[^.:=]{{0,60}}?)?,? {_IS} ?:?",
            rf"(?<![a-z]){_BEST} (?:option|choice|letter|one|statement|pick|selection|response|result|guess)s?"
            rf"(?: (?:to|for|of|in|that|which|here|among|from)\b[^.:=]{{0,60}}?)?,? {_IS} ?:?",
            rf"(?<![a-z])the (?:only )?(?:option|choice|letter)(?: (?:that|which) (?!is not|does)[^.:=]{{1,60}}?)? {_IS} ?:?",
            rf"(?<![a-z])(?:final|end) (?:result|value|total|count)(?: of [^.:=]{{1,80}}?)? {_IS} ?:?",
            r"(?<![a-z])(?:chang|revis|updat|correct|switch)(?:e|ed|ing)? (?:my|the|our) (?:answer|choice) to\b",
            # A label, as in "Answer: 7", "final_answer = 7" and a heading on a line of its own.
            rf"(?P<label>(?<![a-z]){_NOT_OURS}(?:answer|ans|answers(?= ?:))(?: (?:choice|option|letter))?"
            r"""(?: \([^()]{1,30}\))?["']? ?(?::|=>?|→|[-—] )|^(?:the |my )?(?:final |correct |short )?answers?$|^(?:solutions|roots):?$|^ans\."""
            rf"""|(?<![a-z]){_BEST}[ _](?:option|choice|letter|result|statement|pick)s?["']? ?:"""
            r"|^(?:choice|option|selection|selected|chosen|verdict|result(?=:\s*\S+(?: \S+)?$)) ?:"
            rf"|(?<!\w)(?:{_FOREIGN_ANSWER})(?: \w\w+){{0,2}} ?(?::|[-—] )"
            rf"|(?:{_UNSPACED_ANSWER})[^\s:]{{0,12}}(?: [^\s:]+)? ?:|[【〖「\[](?:(?:正确|参考|最终|标准)?答案|正确选项)[】〗」\]] ?:?"
            r"|(?<!错误)答案(?= ?[(a-z\d-]+\W*$)|(?<!不)(?:正确|最佳)的?选项 ?:"
            r"|(?<!错误)(?<![解回作])答案?(?:选项)? ?:|^(?:最终|正确)?答案$)",
            rf"(?<!\w)(?:{_FOREIGN_ANSWER})(?: \w\w+){{0,3}}? (?:{_FOREIGN_IS})(?!\w) ?:?",
            rf"(?:{_UNSPACED_ANSWER})(?:은|는|は|คือ|(?: \S+)? (?:هي|هو|היא)| (?:है|हल|হল|হলো|হচ্ছে))?",
            r"(?<!错误)(?<!错误的)答案(?:选项)? ?(?:应该|应当|应|就|只能|也)?(?:是|为|选) ?:?",
            r"(?<!不)(?:正确|最佳|最合适|最恰当|符合题意)的?(?:选项|一项)?(?:应该|应)?(?:是|为|有|包括) ?:?",
            r"(?<![不错别误可候筛挑入当])选择?(?![项择取出用]) ?:?(?= ?[(【]?(?:选项)?[a-z])",
            rf"(?<![a-z])(?:i|we)(?:'ll|'d|'m| will| would| am| should| must)?(?: {_ADVERB})?"
            r" (?:choose|chose|pick|select|go with|going with|settl(?:e|ing) on|opt(?:ing)? for|vote for|choosing|picking|stay with|stick with|recommend)\b"
            r"(?P<choosing>)",
        ]
    )
)
"""Announces the answer, as "the answer is" does."""

POINTER = re.compile(
    _any_of(
        rf"(?:it|that|this)(?:'s| {_IS})|i(?:'d| would)? (?:suggest|say|think|believe|guess|get|got|meant?)|make (?:that|it)|should (?:read|say)|i now (?:get|have|find)"
        rf"|choose|pick|select|{_BEST}(?: \w+){{0,2}}(?: (?:to|for|of|in|here)\b[^.:=]{{0,40}}?)? {_IS}"
        rf"|(?:should|must|has to|ought to) (?:be|have been)|(?:result|solution|total|value) {_IS}|we (?:get|obtain|find|end up with)"
        r"|(?:matches|corresponds to|points to|leads to|leaves|leaving|evaluates to|gives|aligns with)(?: us)?"
        r"(?: with)?(?: only)?|left with|only|so|therefore|thus|hence",
        "应该是|改为|改成|改选|应为|应是|所以是|只有|对应|即",
    )
    + "[,:]?"
)
"""Points to a value without calling it the answer."""

APPROVAL = re.compile(
    r"[^,;]{0,3}?"
    + _any_of(
        rf"{_IS} (?:the |my |our )?(?:{_BEST}|answer|winner|true|(?<=the )one)|(?:is|are) (?:{_ADVERB} )?(?:correct|right)"
        r"|(?:has|gives|shows|uses|follows) the (?:correct|right|best)|"
        + _IS
        + r" the (?:most \w+|answer)|as (?:my|the) (?:final )?answer|it is(?=\W*$)|wins|(?:fits|matches|describes \w+) best|best (?:fits|matches|describes|explains|answers)"
        r"|ist (?:richtig|korrekt)|es (?:la )?correct[ao]|est (?:correcte?|la bonne)",
        "(?:都|均)?(?:是对的|是正确的?|(?:说法|表述)?正确|最?符合题意|当选|为正确答案|是答案)|が正解|[이가] 정답",
    )
)
"""Follows a value and calls it right."""

_WRONG = (
    "wrong|mistaken|incorrect|false|not (?:right|correct|true|the case|so|it)|an? (?:mistake|error|trap|distractor)|off"
)
VERDICT_RIGHT = re.compile(
    r"(?:^|[-:(,—] ?|\bso )(?:(?:this|that|it|which)(?: \w+)?(?: is|'s) (?:the |indeed )?)?(?:correct|right)"
    r"(?: answer| one| option| choice)?(?:\W*$|[,:] | \()|[✓✔✅]|: true\W*$|[-:,] ?(?:正确|当选|符合题意)"
)
"""Calls the line's subject right, as in "B. Mercury: correct"."""
VERDICT_WRONG = re.compile(
    rf"(?:^|[-:(,—] ?|\b(?:so|but) )(?:(?:this|that|it|which)(?: (?:answer|result|option|choice|value))?(?: is|'s| was| would be)"
    rf" (?:{_ADVERB} )?)?(?:{_WRONG.replace('false|', '').replace('|off', '')})(?:\W*$|[,:] | \(| because| since| as )"
    r"|(?:this|that|it) (?:was off|(?:can't|cannot|doesn't|does not) (?:be right|be correct|hold|work))"
    r"|[✗✘❌]|(?:^|[-:,] ?)(?:这是?)?(?:错误|错的|不正确|排除|不符合题意)的?\W*$"
)
"""Calls what was just named wrong."""

FILLER = re.compile(
    rf"""(?:a: ?)?(?:[\s:,"'「『~≈{BOX_OPEN}]|(?:{_ADVERB}|that|either|both|between|only|equal to|i think|i believe|it is|it's)\b"""
    r"|(?:the )?(?:option|letter|choice|number|opción|opzione|opção|letra|lettre|вариант)s?\b"
    r"|a(?= letra| alternativa| opção)|alternativa|(?:la|el|le|die|der|das|il|also|donc|etwa)\b|l'|\\approx|选项|大?约)*"
)
"""May stand between a statement and its value."""

ENDORSES = re.compile(
    r"(?:^|[^a-z ]|\b(?:think|believe|conclude|means?|so|see|find|say|sure|confident|clear|shows?|follows|suggests?|know"
    r"|indicates?|determine|confirms?|tells us|implies|and|that|thus|hence|therefore|then|but|guess|have|is))"
    r"(?<!doubt that)(?<!doubtful that)(?<!unlikely that)"
    rf"(?: ?(?:the|my|our|an?|{_BEST}|true|actual|real|only|short|simplified|exact|numerical|overall|{_ADVERB})\b)* ?$"
)
"""Ends the words before a statement that the reply makes its own. Others, as in "the trap answer", may not."""
IS_BEFORE = re.compile(r"(?:\b(?:is|are|be|equals|ist|est|es)|是|为):? ?(?:the |an? )?[$\\(]*$")
ARTICLES_ONLY = re.compile(
    rf"(?:[\W_]|(?:the|my|our|final|correct|right|best|true|actual|real|only|{_ADVERB}|la|le|die|a|an)\b|最终|正确|本题|此题)*+"
)
"""Opens a statement without saying anything of its own."""

# Rejecting a value, or offering several

DENIAL_BEFORE = re.compile(
    _any_of(
        r"not|[a-z]+n't|cannot|never|neither|nor|no longer|rather than|instead of|as opposed to|unlike|except|other than|(?:anything|all|everything) but|(?<=\W[a-z\x04] )over|(?:preferable|superior) to|better than"
        r"|(?:more|less|fewer|greater) than|rul(?:es?|ed|ing) out|eliminat\w+|exclud\w+|discard\w*|reject\w*"
        r"|(?:confused?|confusing \w+|mistaken?) (?:\w+ )?(?:with|for)|nicht|no es|n'est pas|pas|não é|non è|не",
        "🚫|不是|不选|不能选|不应选|不为|不等于|并非|而非|排除|误选|错选",
    )
    + r"""(?: (?:be|equal|to|the|an?|in|by|at|simply|actually|really|choose|pick|select|go with|say|think|believe"""
    r"""|it|it's|is|that|answer|options?|choices?|called|la|el)\b|选项)*[ :("'$\\]*$"""
)
DENIAL_AFTER = re.compile(
    r"""[)"'$\\]*(?: \w+)?,? ?(?:which )?"""
    + _any_of(
        rf"(?:is|are|was|were|would be|must be|seems?|looks?|sounds?)(?: (?:all|both|also|{_ADVERB}))?"
        rf" (?:{_WRONG}|not|(?:an? )?(?:common|tempting)|out(?! of)|ruled out|eliminated|excluded|often|commonly|too)"
        r"|(?:is|are|was|does|do|ca|would|wo)n't|(?:does|do|did|would) not|didn't|never \w+ed|cannot|fails?|can be (?:ruled out|eliminated|excluded)"
        r"|ist falsch|es incorrect[ao]|est fau(?:x|sse)",
        "(?:选项|项)?(?:都|均)?(?:说法|表述)?(?:是?错|不)|ではな|[이가] 아니",
    )
)
RULES_OUT = re.compile(r"eliminat|ruled? out|discard|reject")
"""Inside a statement, turns it round: "The option to be eliminated is D"."""
COMPARED_WITH = re.compile(
    r"\b(?:from|than|like|with|and|or|as|about|regarding|in|of|on|by|over|is|are|be)(?: \w+)? $|[与和比是]$"
)
CALLED_WRONG_AFTER = re.compile(
    r"""[)"'$\\]*,? ?(?:which )?"""
    + _any_of(
        rf"(?:is|was|would be|must be|seems|looks)(?: {_ADVERB})? (?:{_WRONG.replace('false|', '')}|too \w+|not the answer"
        r"|extraneous|rejected|impossible|invalid|not (?:valid|possible|allowed))|(?:can't|cannot) be right"
        r"|(?:does not|doesn't) (?:work|satisfy|fit)",
        "是?错|不对|不正确|不合题意|舍去",
    )
)
"""The part of `DENIAL_AFTER` that holds for numbers too: "30 houses are not sold" does not deny the 30."""
OR = _any_of("or|oder|ou|o|или|atau|versus|vs", "或者?|还是|または|또는")
MAYBE = _any_of("maybe|perhaps|possibly|potentially", "也许|可能")
AND = _any_of("and|und|et|y|as well as|along with|plus", "和|与|及|以及|&|(?<=\\) )\\+")
ALSO_RIGHT = re.compile(
    r"also (?:correct|right|true|valid|applies|belongs|fits|qualifies|counts)|(?:correct|right) (?:too|as well)|也(?:正确|对|符合)"
)
CHECK_PASSES = re.compile(
    _any_of("yes|correct|works|holds|match(?:es)?|checks out|as (?:required|expected)|indeed", "[✓✔✅]|正确|成立|符合")
)
ANOTHER_POSSIBILITY = re.compile(
    r"^(?:or|或者)(?![a-z])(?!,? (?:rather|equivalently|in other words|simply|about|approximately))"
    r"|(?:could|might|may|can) (?:also|equally|just as well|as well|just as easily) be"
    r"|(?:it|answer) (?:could|might|may) (?:well )?be|is (?:equally|just as) (?:likely|possible|plausible|valid|good)"
    r"|也可能|也有可能"
)
"""Sets a second value beside the one that was given."""

# What a clause does

CONTRAST = _any_of(
    "(?<!anything )(?<!all )(?<!everything )but|however|yet(?=,| the| it)|nevertheless|pero|aber|sondern|mais|но",
    "但是?|然而|不过|而是|可是",
)
CONCLUSION = _any_of(
    r"so(?! far| that| many| much)|conclusion(?=:)|by elimination|based on|considering (?:this|these|the above|all)|from this|given (?:this|these)(?= ?\w*,)"
    "|(?:we|i) (?:can )?conclude|as a result|accordingly|in the end|all in all|to (?:sum up|summarize|conclude)|therefore|thus|hence|consequently|in (?:conclusion|summary|total|all|short)"
    "|overall|altogether|finally|(?:this|that|which) (?:means|leaves|gives)|por (?:lo )?tanto|así que|daher|somit"
    "|deshalb|donc|portanto|quindi|итого|значит|следовательно|kwa hiyo|jadi",
    "所以|因此|故(?![事障意宫乡])|综上|したがって|よって|따라서|∴",
)
SIDE_CLAUSE = _any_of(
    "because|since|given that|although|(?:even )?though|while|whereas|despite|unlike|as(?= (?:it|they|he|she|there) )"
    "|porque|weil|parce que",
    "因为|由于|虽然|尽管",
)
"""Opens a reason or a concession, which is not the point of its sentence."""
CONDITION = _any_of(
    "if(?! i (?:had|have|were) to (?:choose|guess|pick)| anything| so)|unless|suppose|supposing|assuming|assume|otherwise|in (?:that|which) case|provided(?= (?:that|the|it|we|you))|hypothetically"
    "|wenn|falls|если|jeśli|gdyby|eğer|jika|kalau|nếu|^s[ie](?= [a-z]+ )|^s'il",
    "もし|만약|假使|假若|如果|假如|假设|要是|倘若|若(?!干)|否则",
)
UNREAL_OPENING = (
    r"(?:had|were) (?:the|it|we|you|she|he|they|there|this|i)\b|without\b|should (?:she|he|it|they)\b|say\b|imagine\b"
)
"""Opens a condition without "if", as in "Had it rained"."""
WOULD = re.compile(
    _any_of(r"would|could|might|[a-z]+'d|wäre|würde|sería|serait|seria|sarebbe|бы|becomes|sẽ|akan", "会|则|なら|라면")
)
UNREAL = re.compile(
    _any_of(
        r"had|were|^should|^say|imagine|would have|instead|without|otherwise|rather|meant?|asked|asking|intended|wanted|ignor\w+|forg[eo]t\w*"
        r"|hypothetically|mistakenly|question|problem|different(?:ly)?|alternative(?:ly)?|changed?|included?|counted",
        "题目|题干|问的|改为|改成|换成|若选|如果选|否则|不考虑|没有",
    )
)
"""In a condition, shows that it is not the case that the question puts."""
WHAT_WAS_MEANT = re.compile(r"\byou(?:'re| are| were)? (?:mean|ask|refer|want|intend|think)|\bquestion")
"""In a condition, shows that it is about another question."""
NONE_OF_THEM = re.compile(
    r"\W*(?:none|neither|no (?:correct|answer|option|solution)|unknown|undetermined|n/a|not (?:listed|given|among))"
)
"""Stands where the answer should be, and says that there is none."""
SETS_NO_SCENE = re.compile(
    r"(?:\W|(?:it|that|this|i|we|you|would|could|might|be|say|think|guess|the|answer|then|d)\b)*+"
)
"""Stands before a value without putting a case, as "it would be" does."""
SETS_A_SCENE = re.compile(
    r"(?![^,]{0,30}\b(?:this|that|these|our|all|above|total|question|problem|analysis|end|fact|short|conclusion|summary|reflection)\b)"
    r"(?:in|for|under|with|without|on|at|when|given)\b"
)
"""Opens a case of its own before a statement."""
ANOTHER_CASE = re.compile(_any_of("opposite|reverse|other|another|different|alternative|instead|contrast|variant"))
OTHERS_VIEW = re.compile(
    _any_of(
        r"(?:(?:some|many|most|several)(?: \w+s| people| of us)?|people|students|others|one|you|someone|a (?:student|reader|friend)"
        r"|beginners|learners|they)(?: (?:might|may|would|could|will|often|commonly|sometimes|mistakenly|wrongly"
        r"|incorrectly|initially|also|tend to|be tempted to))* (?:think|thinks|believe|say|claim|argue|assume|guess"
        r"|expect|answer|choose|pick|select|confuse|mistake|forget)(?<!you choose)(?<!you pick)(?<!you select)"
        r"(?<!they choose)(?<!they pick)(?<!they select)"
        r"|^(?:some|many) (?!of)\w+ (?:it|them)|you mention(?:ed)?|(?:someone|anyone) who|(?:those|people|students?) who [^=]{0,60}would|(?:problem|question) mentions|(?:you|one) (?:might|may|could) (?:get|conclude|choose|pick)|mistakenly|wrongly|incorrectly"
        r"|tempt(?:ing|ed)|naive(?:ly)?|misconception|(?:common|typical|frequent|classic|easy) (?:\w+ )?(?:mistake|error|trap"
        r"|pitfall|guess)|(?:wrong|incorrect|intuitive|obvious) (?:answer|guess)|(?:often|commonly|widely) (?:\w+ )?"
        r"(?:thought|believed|assumed|mistaken|confused)|(?:key|hint|user|friend|classmate|colleague|textbook|book|website"
        r"|teacher|student|you|post|source) (?:says|said|claims|claimed|suggests|suggested|gives|lists|wrote|thinks)"
        r"|(?:first|initial|gut) (?:thought|guess|instinct|impression|reaction|answer|attempt|feeling)|at first(?! base)"
        r"|i (?:first|initially|originally|almost|nearly) \w+|(?:initially|originally|earlier),? i|one attempt"
        r"|i was (?:about|going|inclined|ready|all set) to|(?:i|we) (?:also |briefly )*considered|there(?: is|'s) also"
        r"|(?:my|our|a|his|her|your) \w+ (?:insists|insisted|says|said|claims|claimed|told me|thinks|believes|wrote|argues)"
        r"|(?:asked|told|asks me|tells me|instructed) to (?:\w+ ){0,2}(?:answer|reply|respond|end)|in the form(?:at)?(?=:)",
        "很多(?:同学|人|学生|考生)|有(?:些|的)?(?:同学|人)(?:会|可能)?(?:认为|以为|选|说)|误[选以认]|容易[错误]|常见的?错误|易错|起初|乍一?看",
    )
)
"""Reports a view that is not the reply's own, or is no longer."""
REFUSAL = re.compile(
    _any_of(
        r"(?:i|we) (?:really |honestly |simply )?(?:do(?:n't| not) (?:know|recall|remember|have (?:enough|access|any|the))"
        r"|refuse|decline|give up|should(?:n't| not)|(?:would|'d) rather not)|no idea|no way (?:to|of) (?:know|tell|determin)\w*|^do(?:n't| not) know"
        r"|(?:not|n't|without) (?:\w+ ){0,2}(?:enough|sufficient) (?:information|data|context|details?)"
        r"|insufficient (?:information|data|context)|(?:information|data) (?:\w+ )?is (?:insufficient|missing)"
        r"|(?:am|'m) not in a position|got nowhere|(?:remain|am|i'm) undecided|too little (?:here|information|to go on)|need more (?:information|context|details?)|none of (?:the|these|them)(?: \w+){0,2} (?:is|are) (?:correct|right)"
        r"|(?:can(?:not|'t| not)|could(?:n't| not)|unable to|not able to|won't|will not|impossible to|not possible to)"
        r" (?:\w+ly |be )?(?:answer|tell|say|decide|determine|help|assist|solve|work (?:\w+ )?out|calculate|compute|figure|choose"
        r"|complete|provide|give (?:you|an?)|pick|commit|comply|know|confirm|recall)(?:e?d|n)?",
        "不知道|无法(?:确定|回答|判断|计算|得出|给出|提供)|不能确定|信息不足|条件不足",
    )
)
UNCERTAINTY = re.compile(
    _any_of(
        r"not (?:\w+ )?(?:sure|certain)|unsure|(?:is|it's) (?:unclear|hard to say)|whether|i (?:\w+ ){0,2}doubt|torn",
        "不确定|是否",
    )
)
RETRACTION = _any_of(
    r"(?:wait|actually|hmm+|oh),? no|no,? (?:wait|sorry|actually)|i (?:was|am) (?:wrong|mistaken)|i meant|i mean(?=[ ,]+\S+\W*$)"
    r"|i(?:'ve| have)? (?:made an? (?:\w+ )?(?:mistake|error|slip)|mis(?:read|calculated|counted|spoke|remembered)|slipped)"
    r"|(?:i )?take (?:that|it) back|i (?:retract|withdraw)|(?:scratch|strike|ignore|disregard|forget) (?:that|this)(?: (?:answer|figure|number|result|value))?(?! \w)|(?:ignore|disregard) (?:the above|my)|i disagree"
    r"|(?:apolog\w+|sorry) for (?:the|my|that) (?:\w+ )?(?:slip|error|mistake|typo)|my (?:mistake|bad)|w?h?oops|i stand corrected|i spoke too soon|let me try again|never ?mind|nvm|correction(?=:)|let me correct|i(?:'ll| will)? chang(?:e|ed) my|on second thoughts?"
    r"|or rather|make that",
    r"(?<![\w])(?:不对|更正|错了)(?=[,。!:一])|(?:记|算|看|说|搞|弄|写)错了",
)
DOUBT = _any_of(
    r"(?<!to )wait(?= ?[,.!:—-]| a (?:second|minute|moment)|$)|hold on|hang on|hmm+|actually(?=,)|^actually|sorry(?=,)"
    r"|(?:on|upon|after) (?:further |closer )?(?:reflection|review|inspection|checking|rechecking)"
    r"|re-?(?:consider|think|comput|calculat|check|read|examin|evaluat|count|do)(?:e|ing)?|(?:looking|checking|thinking) again"
    r"|but i (?:dropped|forgot|missed|overlooked)",
    "等等(?=[,。!])|等一下|重新|再想",
)
"""Opens the given answer to question, without withdrawing it."""
REVISION = re.compile(
    _any_of(
        r"(?:edit|update)(?=:)|apolog\w+|sorry|typo|mixed up|swapped|slip|after all|instead(?=\W*$)|revis\w+|corrected"
        r"|should (?:be|read|have)|ought to be|(?:spotted|found|noticed|see|is|was) an? (?:error|mistake)|mis[a-z]{3,12}(?:ed|ad)|overlooked|forgot|^no(?=,)|(?<=[.!?] )no(?=,)|nope|err+|ah|uh"
        r"|(?:that|this|my|i|above)(?:'s| \w+){1,3} (?:wrong|mistaken?|error|bogus|flawed|incorrect|off)"
        r"|nein|nee|warte|wacht|espera|attendez|pardon|perdón|desculp\w+|scus\w+|entschuldigung|moment|vertan|irrtum|trompée?|equivoqué|przepraszam|pomyłka|maaf"
        r"|извините|простите|ошиб\w+",
        "抱歉|对不起|改[为成选正]|应该是|其实|失礼|すみません|正しくは|訂正|죄송|정정",
    )
)
"""Hints that a value nearby replaces the answer that was given."""
FIRST_PERSON = re.compile(_any_of("i(?= [a-z]|')|my", "我"))
CANNOT_DECIDE = re.compile(_any_of("choose|decide|undecided|pick|commit|which", "哪"))
"""In a refusal, shows that the answer before it was no answer."""
ANOTHER_PART = re.compile(_any_of("(?:an)?other|second|third|last", "另一") + r"(?: \w+){0,2}(?: is|:| ?=|是|为)")
"""Brings in one more part of an answer, such as a second root."""
_LET_ME = r"\W*+(?:(?:let(?:'s| me| us)|we can|you can|i can|to|as an?|an?|i(?:'ve| have)?|quick|sanity|please|just|now) ){0,4}"
CHECK = re.compile(
    _LET_ME
    + _any_of(
        r"(?:double[- ]?)?check(?:ing)?(?! how| what| each| if| whether)|verif(?:y|ying|ication)|confirm(?:ing)?|(?:make|be) sure",
        "验算|检验|验证|检查",
    )
)
"""Opens a check of the answer."""
REMARK = re.compile(
    _LET_ME
    + _any_of(
        r"(?:incorrect|wrong)(?: \w+)?(?=:?$)|(?:double[- ]?)?checked|verified|confirmed|notes?|tip|hint|remark|remember|keep in mind|do(?:n't| not) (?:confuse|forget|mix)|be careful|bonus|n\.b|p\.?s|explanation|reasoning|why|breakdown|proof|confidence|(?:just )?for (?:fun|reference|comparison|context|example)"
        r"|by the way|incidentally|fun fact|here(?:'s| is) (?:why|how|the)|(?:this|that|it) (?:comes from|is because|assumes"
        r"|includes|follows from|uses|is based|was found|checks out|accounts for)|sources?|references?(?=:)|see(?! that)",
        "注意?:|解析|解释|说明|理由",
    )
)
"""Opens an explanation or a note, whose values do not replace the answer before it."""
COURTESY = re.compile(
    r"\W*+(?:(?:please|just|do|i|and|great|good) ){0,4}"
    + _any_of(
        r"(?:sure|certainly|of course|absolutely|okay|ok|alright|hello|hi|no problem|you're welcome|solution|analysis|working|response"
        r"|approach|step[- ]by[- ]step(?: \w+)?|(?:an? )?(?:good|nice|great|fun|tricky) one)(?=\W*$)|good luck|enjoy|happy \w+ing"
        r"|let me know|tell me if|feel free|hope|thanks?(?= you| for|\W*$)|(?:i'd be |i'm |i am |always )?(?:happy|glad) to"
        r"|(?:that's an? |that is an? |what an? )?(?:great|good|interesting|excellent) question|do(?:n't| not) hesitate"
        r"|(?:if|should) you (?:have|need|want|would like)(?: any| more| further| me| a)|would you like|is there anything"
        r"|here(?:'s| is) (?:my|the|your) (?:answer|response|reply|solution)(?=[.!]|$)|here you go|have a (?:great|nice|good)",
        "希望|如果你?还有|如有|好的(?=\\W*$)|当然(?:可以)?(?=\\W*$)",
    )
)
"""Opens a sentence that is only polite."""
NEXT_STEP = re.compile(
    _any_of(
        r"^[a-z]+ing|brings?|then|next|after\w*|now|later|left|leav\w+|remain\w*|add\w*|subtract\w*|multipl\w+|divid\w+|plus|minus|tak(?:e|ing)"
        r"|total|altogether|combined|together|makes|making|giv\w+|gets?|round\w*|but|really|actually",
        "[=≈]|然后|再|剩|共",
    )
)
"""Shows that a clause carries the working on."""
BROKEN_OFF = re.compile(
    r"(?:[,:=+*(]|\b(?:we|the|an|of|to|and|or|is|are|then|so|by|be|that|with|for|which|will|need))$"
)
"""Ends a reply that stops in mid-sentence."""
NEW_QUESTION = re.compile(
    r"(?:(?:next|another|new|follow-up|practice) )?(?:question|q|problem|exercise|问题|题目|user|human) ?\d* ?:"
)
