"""Splits a reply into its blocks of code, and tells from the words around each whether the reply stands by it."""

import re
import textwrap
from dataclasses import dataclass

_FENCE = re.compile(r"(`{3,}+|~{3,}+)")
_INFO = re.compile(r"[ \t]*+([\w+#.-]*+)(?:[ \t:{][^`]*)?")
_TAGS = re.compile(r"^[ \t]*+(?:\[/?(?:PYTHON|CODE)\]|</?(?:code|pre|solution|answer)>)++[ \t]*+$", re.M | re.I)
_QUOTE_MARK = re.compile(r"^ {0,3}> ?", re.M)
_ONE_LINE_BLOCK = re.compile(r"(?<!`)```(?:python |js |javascript |bash )?((?:def|function|const) [^`\n]++)```")
_QUOTED_FENCE = re.compile(r"^ {0,3}> ?```", re.M)
_SENTENCE_END = re.compile(r"(?<=[.!?。！？])\s+|\n+")
_PROSE_START = re.compile(
    r"\*\*|[-*] +[A-Za-z`]|\d+[.)] |`|[A-Z][a-z']*+(?:[!?]|[.:,]$|[.:,]? +[A-Za-z`*][\w'`*-]*+(?:[ ,.:!?](?! ?=)|$))|"
    r"[a-z]++ [a-z]++ [a-z]++ [a-z]|[^\x00-\x7f]++(?![\w ]*+[=(])"
)
_KEYWORD = re.compile(
    r"(?:(?:async|def|class|import|from|for|while|if|elif|else|try|except|with|return|assert|raise|del|global|lambda|"
    r"yield|await|match|const|let|var|function|export|local|echo|declare|readonly)\b(?!.*\w\.$))"
)
_LONGEST_REMARK = 600

# Words that show a block to be an example of what not to do, or something that the reply was given.
_REJECTION = re.compile(
    r"\b(?:mistakes?|mistaken|wrong(?:ly)?|incorrect(?:ly)?|buggy|broken|flawed|faulty|erroneous|pitfalls?|tempting|"
    r"tempted|anti-?pattern|bad|gotcha|trap|slip|accidentally|counter-?example|steer clear|"
    r"avoid(?= (?:this|that|the following|writing|doing|using)|:)|"
    r"(?:do not|don't|never|should not|shouldn't) (?:do|write|use|try|be)|not to do|not like|"
    r"(?:does not|doesn't|do not|don't|will not|won't|would not|wouldn't|did not|didn't) work|"
    r"(?:not|n't) (?:quite )?(?:right|correct)|(?:would|will|this|that|it|which|following|below) fails?|no good|"
    r"(?:has|have|contains?|is|'s) an? (?:\w+ )?bug|(?:common|typical|classic|frequent) (?:error|bug)|"
    r"(?:your|the) original|instead of this|rather than this)\b|"
    r"❌|错误的|常见错误|错误示|不要这样",
    re.I,
)
_CORRECTION = re.compile(
    r"\b(?:corrected|fix|fixed|fixing|(?<!not )(?<!n't )(?:correct|right)(?= (?:version|one|way|solution|code|"
    r"implementation|approach|function|answer)\b|:)|final|instead(?! of)|revised|improved|should be|avoids|avoiding|"
    r"to avoid|without|here is (?:the|my) (?:solution|function|code))\b|✅|正确|修正",
    re.I,
)
# Words that put a later block in the place of an earlier one.
_ENDORSEMENT = re.compile(
    r"\b(?:better|simpler|cleaner|faster|more \w+|optimi[sz]\w+|improv\w+|complete|full|whole|updated?|together|"
    r"therefore|needs?|needed|must|should|has to|let me|let's|let us|i'll|i will|go with|recommend\w*|second|actually|"
    r"really|new|now|again|retry|rewrit\w+|refactor\w*|refine\w*|modif\w+|adjust\w*|chang\w+|repair\w*|"
    r"correction|works|"
    r"working|proper(?:ly)?|answer|solution|implementation|you want|we want|use this|(?:step|version|attempt) \d)\b|"
    r"\b(?:so|thus|hence|after|code|use)\W*$|改进|优化|完整|最终",
    re.I,
)
# Words that offer a block only beside the answer, or hold it at a distance.
_DISTANCE = re.compile(
    r"\b(?:alternative(?:ly)?|also|another|equivalent(?:ly)?|compare|contrast|variant|for reference|usage|could|might|"
    r"would|not|never|unlike|whereas|rather|away|errors?|bugs?|confus\w+|beware|careful|caution|warning|watch out|"
    r"note|remember|often|sometimes|common(?:ly)?|people|beginners?|learners?|students?|some(?:one)?|many|looks?|"
    r"illustrat\w+|differ\w*|off|wrong)\b|n't\b|^or\b",
    re.I,
)
# Words that bring a block only as a step towards the answer.
_TENTATIVE = re.compile(
    r"\b(?:(?:first|initial) (?:attempt|try|idea|thought|version|draft|approach)|at first|draft|naive|brute.force|"
    r"start (?:simple|with)|(?:may|might|could) (?:think|try|start|write)|original|current|given|before|"
    r"sketch|outline)\b",
    re.I,
)
_DOUBT = re.compile(
    r"\b(?:but|however|though|unfortunately|not|fails?|errors?|bugs?|problem|issue|slow|only)\b|n't\b", re.I
)
_CONDITION = re.compile(
    r"\b(?:if|unless|should|had) (?:you|we|one)\b|\bwere\b|\bfor (?:comparison|illustration)\b", re.I
)
_MENDING = re.compile(
    r"\b(?:fix\w*|correct(?:s|ed|ing)|avoids|avoiding|to avoid|without|handles|no longer)\b(?!:$)", re.I
)
_POINTS_BACK = re.compile(
    r"\b(?:above|previous|the earlier)\b|^(?:\w+[,:!] +|but |however )*(?:this|that|it|which|oops|wait|sorry)\b", re.I
)
_TURN = re.compile(r"(?:but|however|unfortunately|testing|running)\b", re.I)
_POINTS_AHEAD = re.compile(r"\b(?:below|following|next)\b", re.I)
_RETRACTION = re.compile(
    r"\b(?:oops|wait|hold on|hmm+|sorry|apolog\w+|i mis\w+|i was wrong|i meant|typo|the (?:mistake|bug|"
    r"problem|issue) (?:here|above|was)|i see the|disregard|on reflection|scratch that|ignore (?:that|"
    r"the above)|my mistake|i made an? \w+)\b",
    re.I,
)


@dataclass(eq=False)
class Block:
    """A block of code.

    Attributes:
        code: Its text, without the indentation of its fence.
        label: The language that its fence names, in lower case.
        before: The prose between the previous block and this one.
        after: The prose between this block and the next.
        number: Its place among the reply's blocks, from 1.
    """

    code: str
    label: str = ""
    before: str = ""
    after: str = ""
    number: int = 1

    @property
    def is_rejected(self) -> bool:
        """Whether the reply shows it as wrong, in the words that lead to it, in its first comment, or afterwards."""
        first_line = self.code.lstrip()[:_LONGEST_REMARK].partition("\n")[0]
        comment = first_line if first_line.startswith(("#", "//")) else ""
        lead = self._lead()
        if _rejects(comment) or (_rejects(lead) and not _is_about_earlier_block(lead) and not _RETRACTION.search(lead)):
            return True
        remarks = _sentences(self.after[:_LONGEST_REMARK])[:2]
        return any(_is_about_earlier_block(remark) and _faults_earlier_block(remark) for remark in remarks)

    @property
    def is_correction(self) -> bool:
        """Whether the reply brings it to mend something earlier."""
        lead = self._lead()
        return bool(_CORRECTION.search(lead) or _RETRACTION.search(lead))

    def replaces(self, earlier: "Block") -> bool | None:
        """Whether it takes the place of an earlier version, or None if the words between them do not tell."""
        sentences = _sentences(self.before[-_LONGEST_REMARK:])
        lead = self._lead()
        if not sentences or _TENTATIVE.search(earlier._lead()) or _RETRACTION.search(" ".join(sentences)):
            return True
        if _CONDITION.search(lead):
            return False
        remarks = _sentences(earlier.after[:_LONGEST_REMARK])[:2]
        if any(
            _DOUBT.search(remark) and (_is_about_earlier_block(remark) or _TURN.match(remark)) for remark in remarks
        ):
            return True
        if self.is_correction or _MENDING.search(lead):
            return True
        if _DISTANCE.search(" ".join(words for words in sentences[-2:] if not _is_about_earlier_block(words))):
            return False
        if _ENDORSEMENT.search(lead):
            return True
        closing = _sentences(self.after[:_LONGEST_REMARK])[:1]
        return False if closing and (_DOUBT.search(closing[0]) or closing[0].startswith("which")) else None

    def _lead(self) -> str:
        """Return the sentence that introduces it. One of a few words, such as "For example:", takes the one before."""
        sentences = _sentences(self.before[-_LONGEST_REMARK:])
        if len(sentences) > 1 and re.match(
            r"(?:for (?:example|instance)|like (?:this|so)|e\.g|such as)\b", sentences[-1], re.I
        ):
            return " ".join(sentences[-2:])
        return sentences[-1] if sentences else ""


def _sentences(prose: str) -> list[str]:
    plain = re.sub(r"[*_#>]", "", prose).replace("’", "'")
    return [sentence.strip(" -") for sentence in _SENTENCE_END.split(plain) if sentence.strip(" -")]


def _rejects(words: str) -> bool:
    """Whether words reject what follows them. In "that was wrong, so here is the fix", the later word decides."""
    rejections = list(_REJECTION.finditer(words))
    if not rejections:
        return False
    if re.search(r"\b(?:following|below|this) (?:\w+ )?is\W*$", words[: rejections[0].start()], re.I):
        return True
    return not _MENDING.search(words) and not _CORRECTION.search(words, rejections[-1].end())


def _faults_earlier_block(remark: str) -> bool:
    """Whether a remark finds fault with the block before it, and does not tell what that block guards against."""
    rejection = _REJECTION.search(remark)
    if not rejection or re.search(
        r"\b(?:raises?|rejects?|avoids|fixes|handles|prevents|not|why)\b", remark[: rejection.start()]
    ):
        return False
    return not re.match(r" (?:inputs?|values?|arguments?|types?|data|characters?|format)", remark[rejection.end() :])


def _is_about_earlier_block(sentence: str) -> bool:
    if _POINTS_AHEAD.search(sentence) or _CONDITION.search(sentence) or re.match(r"compare", sentence, re.I):
        return False
    if not _POINTS_BACK.search(sentence):
        return False
    # "This is wrong:" leads to a block, and "That was wrong, so:" follows one.
    return sentence.endswith((".", "!", "?")) or not re.match(r"(?:but |however,? )?(?:this|it)\b", sentence, re.I)


def fenced_blocks(reply: str) -> list[Block]:
    """Return the reply's fenced blocks, in order. The last may be left open."""
    if _QUOTED_FENCE.search(reply):
        reply = _QUOTE_MARK.sub("", reply)
    reply = _ONE_LINE_BLOCK.sub(r"\n```\n\1\n```\n", reply)
    if "```" not in reply:
        reply = _TAGS.sub("```", reply)
    blocks: list[Block] = []
    pending: list[str] = []
    fence, label, before, indent = "", "", "", ""
    for line in reply.split("\n"):
        mark = _FENCE.search(line)
        if not fence:
            info = _INFO.fullmatch(line, mark.end()) if mark else None
            # In the middle of a sentence, the marks only talk about a fence.
            if mark and info and (not line[: mark.start()].strip() or not line[info.end(1) :].strip()):
                before = "\n".join([*pending, line[: mark.start()]])
                fence, label, pending = mark[1], info[1].lower(), []
                indent = line[: mark.start()] if line[: mark.start()].isspace() else ""
            else:
                pending.append(line)
        elif line.strip().startswith(fence) or line.rstrip().endswith(fence):
            rest, _, tail = line.partition(fence)
            pending += [rest.removeprefix(indent)] if rest.strip() else []
            blocks.append(Block("\n".join(pending) + "\n", label, before))
            fence, pending = "", [tail]
        else:
            pending.append(line.removeprefix(indent))
    if fence:
        blocks.append(Block("\n".join(pending), label, before))
        pending = []
    _link(blocks, "\n".join(pending))
    return blocks


def bare_blocks(reply: str, opening: re.Pattern[str]) -> list[Block]:
    """Return the runs of code in a reply without fences. Each starts at a line that `opening` matches."""
    blocks: list[Block] = []
    prose: list[str] = []
    code: list[str] = []
    margin, in_string = 0, False

    def close() -> None:
        blocks.append(Block(textwrap.dedent("\n".join(code)) + "\n", before="\n".join(prose)))
        prose.clear()
        code.clear()

    for line in reply.split("\n"):
        indent = len(line) - len(line.lstrip())
        if code and line.strip() and not in_string and (indent < margin or (indent == margin and is_prose(line))):
            close()
        if not code and opening.match(line.lstrip()) and not is_prose(line):
            margin = indent
            code.append(line)
        else:
            (code or prose).append(line)
        if code and (line.count('"""') + line.count("'''")) % 2:
            in_string = not in_string
    if code:
        close()
    _link(blocks, "\n".join(prose))
    return blocks


def is_prose(line: str) -> bool:
    """Whether a line reads as a sentence, a heading in bold type or an item of a list."""
    start = _PROSE_START.match(line.strip()[:_LONGEST_REMARK])
    return bool(start) and not _KEYWORD.match(line.strip())


def split_at_wrong_examples(block: Block) -> list[Block]:
    """Split a block where a comment, or the next one, introduces an example of what not to do."""
    pieces = re.split(r"\n(?=(?:#|//).*\n(?:def|class|function|const) )", block.code)
    if not any(Block(piece).is_rejected for piece in pieces[1:]):
        return [block]
    return [Block(f"{piece}\n", block.label, block.before, block.after, block.number) for piece in pieces]


def _link(blocks: list[Block], closing_prose: str) -> None:
    for block, after in zip(blocks, [*(block.before for block in blocks[1:]), closing_prose], strict=False):
        block.after = after
    for number, block in enumerate(blocks, 1):
        block.number = number
