"""The one reader of replies. It goes through a reply's clauses once, and finds the answer that they commit to."""

import re
from dataclasses import replace

from airflow_compass.scoring.answers import markup
from airflow_compass.scoring.answers import vocabulary as words
from airflow_compass.scoring.answers.clauses import ASIDE, Clause, Stance, split_clauses
from airflow_compass.scoring.answers.commitment import Commitment, Force
from airflow_compass.scoring.answers.answer import NO_ANSWER, UNCLEAR, Answer
from airflow_compass.scoring.answers.kinds.base import Group, Kind, Mention, group_mentions, is_filler, leads
from airflow_compass.scoring.answers.questions import Question

_NOTHING_MORE = re.compile(rf"(?:[\W{ASIDE}]|입니다|です|है)*")
_AT_MOST_A_UNIT = re.compile(rf"[\W{ASIDE}]*(?:[^\W\d]+[\W{ASIDE}]*)?")
_OPENING_WORDS = re.compile(rf"(?:{words.CONTRAST}|{words.CONCLUSION}|{words.RETRACTION}|{words.DOUBT}|[\s,:;—]|- )*")
_WORD = re.compile(r"[^\W\d_]{2}|\d")
_IS_BEFORE = re.compile(r"(?:\b(?:is|are|be)|是|为):? ?(?:the |an? )?$")
_CONCLUSION_HEADING = re.compile(r"(?:conclusion|summary|结论):?\s+$")
_PLAIN_VALUE = re.compile(r"-?[\w./ ]+")
_LONGEST_LIST = 2000
_DIGITS = re.compile(r"\d+")


def read_answer(reply: str, kind: Kind, *, question: str = "", cut_off: bool = False) -> Answer:
    """Return the answer that a reply commits to, apart from what it quotes, supposes, rejects or takes back.

    Args:
        reply: The reply, without its reasoning.
        kind: The kind of value that is wanted.
        question: What was asked. It tells a question that the reply restates from one that it invents.
        cut_off: Whether the reply was cut off. Its last values are then steps on the way, and no answer.

    Returns:
        The answer, `NO_ANSWER` for a reply that refuses, hedges or never gets there, or else `UNCLEAR`.
    """
    text = markup.plain(reply)
    if answer := _stated_in_last_line(text, kind):
        return answer
    reading = Reading(kind, question)
    reading.read(text)
    answer = reading.outcome(cut_off=cut_off or bool(words.BROKEN_OFF.search(text[-10:])))
    if answer.unclear:
        return _only_bold_value(reply, kind, reading) or answer
    return answer


def _stated_in_last_line(text: str, kind: Kind) -> Answer | None:
    """Return the answer of a reply whose last line leaves no doubt, as most do. The rest then need not be read."""
    earlier_lines, _, last_line = text.rpartition("\n")
    if not earlier_lines or words.WOULD.search(last_line.lower()) or words.NEW_QUESTION.search(earlier_lines.lower()):
        return None
    reading = Reading(kind, question="")
    reading.read(last_line)
    return reading.outcome(cut_off=False) if reading.ends_on_plain_statement else None


def _only_bold_value(reply: str, kind: Kind, reading: "Reading") -> Answer | None:
    """Settle an unclear reply by its bold type, if that stresses one of the values that it asserts and no other."""
    stressed = {kind.unbox(markup.plain(span)) for span in set(markup.bold_spans(reply)) if not span.endswith(":")}
    candidates = [answer for answer in stressed if answer.text in reading.asserted_values]
    return candidates[0] if len(candidates) == 1 else None


class Reading:
    """One pass through a reply.

    Attributes:
        asserted_values: Each value that the reply has named in its own voice.
        ends_on_plain_statement: Whether the last clause stated one value, without a condition and with nothing more.
    """

    def __init__(self, kind: Kind, question: str) -> None:
        self._kind, self._question = kind, Question(question)
        self._commitment = Commitment(kind)
        self._expects_answer = False
        """Whether the last clause announced an answer without giving it, as a heading does."""
        self._subject: Answer | None = None
        """What a "this is wrong" would be about."""
        self._is_on_condition = False
        """Whether the standing answer was stated on a condition."""
        self._is_condition_given = False
        self._is_in_answer_list = False
        self._is_checking = False
        self._echoes = 0
        """How many of the question's words the clause of the standing answer took up."""
        self._has_said_something = False
        self._has_withdrawn = False
        self.asserted_values: set[str] = set()
        self.ends_on_plain_statement = False

    def read(self, text: str) -> None:
        """Read a plain reply, up to a question that a base model goes on to invent."""
        for clause in split_clauses(text, self._kind.literals, self._kind.shortest_list):
            if clause.opens_line and self._is_invented_question(clause):
                break
            self.ends_on_plain_statement = False
            self._read_clause(self._with_given_condition(clause))

    def outcome(self, *, cut_off: bool) -> Answer:
        """Return the answer that the reply has committed to."""
        least_force = Force.MENTIONED
        if cut_off:
            least_force = Force.STATED if self._kind.is_worked_out else Force.POINTED
        answer = self._commitment.outcome(least_force)
        if answer is None:
            answer = UNCLEAR if self._has_said_something and not self._has_withdrawn else NO_ANSWER
        return NO_ANSWER if cut_off and answer.unclear else answer

    @property
    def is_stated(self) -> bool:
        """Whether the reply has said outright what its answer is."""
        return self._commitment.force == Force.STATED

    def _is_invented_question(self, clause: Clause) -> bool:
        heading = words.NEW_QUESTION.match(clause.words)
        if not heading or not self._commitment.force:
            return False
        if self._commitment.force >= Force.POINTED or not self._kind.is_worked_out:
            return True
        # A question that is only restated brings no numbers of its own.
        numbers = _DIGITS.findall(clause.text[heading.end() :] + clause.rest_of_line)
        return any(number not in self._question.text and number not in clause.before for number in numbers)

    def _with_given_condition(self, clause: Clause) -> Clause:
        """Return a clause as a plain assertion if its condition is one that the question itself sets."""
        if clause.opens_sentence:
            self._is_condition_given = False
        if clause.opener == "condition":
            self._is_condition_given = self._question.sets(clause.words)
        # A short answer may stand in the condition itself: "You go to jail if you throw three doubles".
        is_conditional = clause.stance in (Stance.ASSERTS_IF, Stance.SUPPOSES) or (
            clause.opener == "condition" and self._kind.comes_first
        )
        if is_conditional and self._is_condition_given and not self.is_stated:
            return replace(clause, stance=Stance.ASSERTS)
        return clause

    def _read_clause(self, clause: Clause) -> None:
        commitment = self._commitment
        expects_answer, self._expects_answer = self._expects_answer, False
        if self._extends_answer_list(clause):
            return
        if clause.opens_line and clause.in_list:
            self._subject = None
        self._follow_opener(clause)
        if clause.stance is Stance.REFUSES:
            commitment.give_up()
        elif markup.BOX_OPEN in clause.text:
            self._read_boxes(clause)
        elif clause.stance in (Stance.ENTERTAINS, Stance.SUPPOSES):
            self._subject = None
        elif not self._read_statement(clause, expects_answer=expects_answer and not clause.in_list):
            if clause.stance is not Stance.SUPPORTS:
                self._read_values(clause)
                self._read_verdict(clause)

    def _extends_answer_list(self, clause: Clause) -> bool:
        """Add a line that holds only a value to the list that a heading such as "Answer" began."""
        was_in_list, self._is_in_answer_list = self._is_in_answer_list, False
        standing = self._commitment.standing
        if not (was_in_list and clause.opens_line and standing and standing.text) or "\n\n" in clause.before[-6:]:
            return False
        groups = self._kind.groups(clause, announced=False)
        if len(groups) != 1 or not leads(groups[0], clause) or not _NOTHING_MORE.fullmatch(clause.words, groups[0].end):
            return False
        if len(standing.text) < _LONGEST_LIST:
            self._state(self._kind.extend(standing.text, groups[0].values[0]), is_plain=False)
        self._is_in_answer_list = True
        return True

    def _follow_opener(self, clause: Clause) -> None:
        if clause.opener == "retraction" and clause.stance not in (Stance.ENTERTAINS, Stance.SUPPOSES):
            self._has_withdrawn = self._has_withdrawn or bool(self._commitment.force)
            self._commitment.retract()
        elif clause.opener == "doubt":
            self._commitment.doubt()
            self._is_checking = False
        elif clause.opens_sentence and words.CHECK.match(clause.words):
            # Only a number can be recognised in its check. For any other answer, a check is just a note.
            standing = self._commitment.standing
            if standing and self._commitment.force >= Force.POINTED and _PLAIN_VALUE.fullmatch(standing.text or ""):
                self._commitment.doubt()
                self._is_checking = True
            self._commitment.explain()
        elif clause.opens_sentence and words.REMARK.match(clause.words):
            self._commitment.explain()

    def _read_boxes(self, clause: Clause) -> None:
        text = clause.text
        if text.rfind(markup.BOX_OPEN) > text.rfind(markup.BOX_CLOSE):
            # The reply broke off while giving a new answer.
            self._commitment.give(NO_ANSWER, Force.STATED)
            return
        boxes = [box for box in markup.BOX.finditer(text) if box[1].strip(" .")]
        answers = {box[1]: self._kind.unbox(box[1].strip()) for box in boxes}
        mentions = [Mention(box.start(), box.end(), answers[box[1]].text or "") for box in boxes]
        groups = [group for group in group_mentions(mentions, clause, self._kind) if not group.is_denied]
        if not groups:
            return
        answer = self._kind.combine(groups[-1], clause)
        if answer.text == "":
            answer = answers[boxes[-1][1]]
        if clause.stance is Stance.ENTERTAINS and words.OTHERS_VIEW.search(clause.words):
            self._subject = None
        elif clause.stance in (Stance.ENTERTAINS, Stance.SUPPOSES, Stance.ASSERTS_IF):
            # A box is seldom wasted on a case that does not hold, unless the answer has been given.
            if self._commitment.force < Force.STATED and not clause.words.rstrip().endswith("?"):
                self._state(answer, is_plain=False)
        else:
            self._state(answer, is_plain=True)
            self._read_verdict(clause.after(groups[-1].end))

    def _read_statement(self, clause: Clause, *, expects_answer: bool) -> bool:
        """Read what follows words such as "the answer is". Return False if the clause announces no answer."""
        statements = list(words.STATEMENT.finditer(clause.words))
        if not statements and not expects_answer:
            return False
        statement = statements[-1] if statements else None
        rest = clause.after(statement.end() if statement else _end_of(_OPENING_WORDS, clause))
        if statement and words.DENIAL_BEFORE.search(clause.words[max(statement.start() - 40, 0) : statement.start()]):
            return True
        all_groups = self._kind.groups(rest, announced=True)
        groups = self._affirmed(all_groups, rest)
        if not groups:
            # The value may follow on the next line, or after "not A but".
            self._expects_answer = bool(all_groups) or is_filler(rest.text) or rest.words.endswith(":")
            if statement and not self._expects_answer:
                self._read_statement_without_value(statement, rest)
            return bool(all_groups) or self._expects_answer
        is_leading = leads(groups[0], rest)
        is_plain = is_leading and len(groups) == 1 and bool(_AT_MOST_A_UNIT.fullmatch(rest.words, groups[0].end))
        if statement and statement["choosing"] is not None and (self._kind.is_worked_out or not is_leading):
            return False
        is_label = not statement or statement["label"] is not None
        if is_label and not self._commitment.force and not (is_plain if self._kind.is_worked_out else is_leading):
            # "Answer:" may just open the working.
            return False
        answer = self._kind.choose(groups, rest, announced=True) or UNCLEAR
        # "With replacement, the answer would be 1/4" sets a condition in other words.
        is_afterthought = statement and self.is_stated and statement.start() > 10 and words.WOULD.search(statement[0])
        if clause.stance is Stance.ASSERTS_IF or (is_afterthought and clause.opener is None):
            self._state_on_condition(answer)
        elif self.is_stated and not is_leading and not self._kind.is_worked_out and not self._kind.is_plain(groups[0], rest):
            # An option's text somewhere in such a sentence is no new answer.
            return False
        else:
            self._state(answer, is_plain=is_plain)
            self._is_in_answer_list = not statement and is_plain and clause.opens_line
            self._read_verdict(rest.after(groups[-1].end))
        return True

    def _read_statement_without_value(self, statement: re.Match[str], rest: Clause) -> None:
        self._has_said_something = True
        if words.NONE_OF_THEM.match(rest.text.lower()):
            self._commitment.give(NO_ANSWER, Force.STATED)
        elif statement["label"] is None and statement["choosing"] is None and "answer" in statement[0]:
            # The answer is in words that we cannot read, so a value that was only met before it is not the answer.
            self._commitment.give(UNCLEAR, Force.CONCLUDED, concludes=True)

    def _state(self, answer: Answer, *, is_plain: bool) -> None:
        self._commitment.give(answer, Force.STATED)
        self._subject, self._is_on_condition = answer, False
        self.ends_on_plain_statement = is_plain and answer.text is not None

    def _state_on_condition(self, answer: Answer) -> None:
        if self._is_on_condition and self._commitment.force:
            self._commitment.hedge(answer)
        else:
            self._commitment.give_if(answer, Force.STATED)
            self._is_on_condition = self._commitment.force < Force.STATED and self._commitment.standing == answer

    def _read_values(self, clause: Clause) -> None:
        """Read a clause that announces no answer."""
        commitment = self._commitment
        is_first = not commitment.force and not self._has_said_something
        self._has_said_something = self._has_said_something or bool(_WORD.search(clause.text))
        groups = self._affirmed(self._kind.groups(clause, announced=False), clause)
        if not groups:
            return
        answer, force = self._weigh(groups, clause, is_first=is_first)
        if answer is None:
            return
        if not clause.in_list or clause.opens_line:
            self._subject = answer
        standing = commitment.standing
        if standing and standing.text and answer.text and words.ALSO_RIGHT.search(clause.words):
            self._state(self._kind.extend(standing.text, answer.text), is_plain=False)
        elif standing and words.ANOTHER_POSSIBILITY.search(clause.words):
            commitment.hedge(answer)
        elif clause.stance is Stance.ASSERTS_IF and ("=" not in clause.text or words.WOULD.search(clause.words)):
            commitment.give_if(answer, force)
        elif force < Force.POINTED and self._confirms(answer, groups, clause):
            commitment.confirm()
        elif not (force is Force.MENTIONED and self._is_afterthought(clause)):
            commitment.give(answer, force, concludes=clause.opener == "conclusion")
            could_be_the_answer = "=" not in clause.text and answer.text not in _DIGITS.findall(self._question.text)
            is_prose_answer = self._kind.is_worked_out and could_be_the_answer
            self._echoes = self._question.echoes_in(clause.words) if is_prose_answer else 0

    def _is_afterthought(self, clause: Clause) -> bool:
        """Whether a clause only adds to one that answered the question in its own words."""
        if not self._echoes or not self._commitment.force or words.NEXT_STEP.search(clause.text.lower()):
            return False
        return self._question.echoes_in(clause.words) < self._echoes

    def _confirms(self, result: Answer, groups: list[Group], clause: Clause) -> bool:
        """Whether a clause works with a stated answer, or ends a check of it on a number that the question gave."""
        standing = self._commitment.standing
        if standing and self.is_stated and any(standing.text in group.values for group in groups):
            return True
        is_given = result.text == "0" or result.text in _DIGITS.findall(self._question.text)
        return self._is_checking and (is_given or bool(words.CHECK_PASSES.search(clause.words + clause.rest_of_line.lower())))

    def _weigh(self, groups: list[Group], clause: Clause, *, is_first: bool) -> tuple[Answer | None, Force]:
        """Return the answer that a clause without a statement gives, and with what force."""
        kind = self._kind
        approved = [group for group in groups if words.APPROVAL.match(clause.words, group.end)]
        if approved:
            return kind.choose(approved, clause, announced=False), Force.POINTED
        ending = _AT_MOST_A_UNIT if kind.is_worked_out else _NOTHING_MORE
        first, last = groups[0], groups[-1]
        opening = _end_of(_OPENING_WORDS, clause)
        stands_alone = is_filler(clause.text[opening : first.start]) and ending.fullmatch(clause.words, first.end)
        if not clause.in_list and (stands_alone or (is_first and kind.opens_reply(first, clause))):
            answer = kind.choose(groups, clause.after(0), announced=opening == 0)
            # A formula on the first line may be the first step, where a number there is the answer.
            is_answer = is_first and kind.is_worked_out and answer and _PLAIN_VALUE.fullmatch(answer.text or "")
            return answer, Force.STATED if is_answer else Force.POINTED
        for group in [] if kind.is_worked_out and len(groups) > 1 else reversed(groups):
            ends_phrase = ending.fullmatch(clause.words, group.end) or clause.words.startswith(", ", group.end)
            if (ends_phrase or kind.is_plain(group, clause)) and self._is_pointed_to(group, clause):
                return kind.choose([group], clause, announced=False), Force.POINTED
        # "The diagnosis is (B)" names its option as a conclusion does.
        is_predicate = kind.is_plain(last, clause) and _IS_BEFORE.search(clause.words[: last.start][-20:])
        if is_predicate and not clause.in_list:
            return kind.choose([last], clause, announced=False), Force.CONCLUDED
        concludes = clause.opener == "conclusion" or _CONCLUSION_HEADING.search(clause.before[-30:].lower())
        return kind.choose(groups, clause, announced=False), Force.CONCLUDED if concludes else Force.MENTIONED

    def _is_pointed_to(self, group: Group, clause: Clause) -> bool:
        start = max(group.start - 60, 0)
        pointers = list(words.POINTER.finditer(clause.words, start, group.start))
        return bool(pointers) and is_filler(clause.text[pointers[-1].end() : group.start].removesuffix("the "))

    def _affirmed(self, groups: list[Group], clause: Clause) -> list[Group]:
        """Take note of the groups that the clause denies, and return the others."""
        affirmed = []
        for group in groups:
            if group.is_denied:
                self._subject = None
                for value in group.values:
                    self._commitment.reject(Answer(value))
            else:
                affirmed.append(group)
                self.asserted_values.update(group.values)
        return affirmed

    def _read_verdict(self, clause: Clause) -> None:
        """Apply a "this is wrong" or "this is correct" to what was last named."""
        is_heading = clause.opens_line and clause.words.rstrip(":").isalpha()
        if self._subject is None or is_heading:
            return
        if words.VERDICT_WRONG.search(clause.words):
            self._has_withdrawn = self._has_withdrawn or self._commitment.force >= Force.POINTED
            self._commitment.reject(self._subject, even_if_stated=not clause.in_list)
            self._subject, self.ends_on_plain_statement = None, False
        elif not self._kind.is_worked_out and words.VERDICT_RIGHT.search(clause.words):
            self._commitment.give(self._subject, Force.POINTED)


def _end_of(pattern: re.Pattern[str], clause: Clause) -> int:
    """Return where the match of a pattern ends that the clause opens with."""
    match = pattern.match(clause.words)
    return match.end() if match else 0
