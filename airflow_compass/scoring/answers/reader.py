"""The one reader of replies. It goes through a reply's clauses once, and finds the answer that they commit to."""

import re

from airflow_compass.scoring.answers import markup
from airflow_compass.scoring.answers import vocabulary as words
from airflow_compass.scoring.answers.clauses import ASIDE, Clause, Stance, split_clauses
from airflow_compass.scoring.answers.commitment import Commitment, Force
from airflow_compass.scoring.answers.answer import NO_ANSWER, UNCLEAR, Answer
from airflow_compass.scoring.answers.kinds.base import Group, Kind, Mention, group_mentions, is_filler, leads

_NOTHING_MORE = re.compile(rf"(?:[\W{ASIDE}]|입니다|です|है)*")
_AT_MOST_A_UNIT = re.compile(rf"[\W{ASIDE}]*(?:[^\W\d]+[\W{ASIDE}]*)?")
_OPENING_WORDS = re.compile(rf"(?:{words.CONTRAST}|{words.CONCLUSION}|{words.RETRACTION}|{words.DOUBT}|[\s,:;—]|- )*")
_WORD = re.compile(r"[^\W\d_]{2}|\d")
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
    answer = reading.outcome(cut_off=cut_off)
    if answer.unclear:
        return _only_bold_value(reply, kind, reading) or answer
    return answer


def _stated_in_last_line(text: str, kind: Kind) -> Answer | None:
    """Return the answer of a reply whose last line leaves no doubt, as most do. The rest then need not be read."""
    earlier_lines, _, last_line = text.rpartition("\n")
    if not earlier_lines or words.NEW_QUESTION.search(earlier_lines.lower()):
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
        self._kind, self._question = kind, question
        self._commitment = Commitment(kind)
        self._expects_answer = False
        """Whether the last clause announced an answer without giving it, as a heading does."""
        self._subject: Answer | None = None
        """What a "this is wrong" would be about."""
        self._is_on_condition = False
        """Whether the standing answer was stated on a condition."""
        self._has_said_something = False
        self._has_withdrawn = False
        self.asserted_values: set[str] = set()
        self.ends_on_plain_statement = False

    def read(self, text: str) -> None:
        """Read a plain reply, up to a question that a base model goes on to invent."""
        for clause in split_clauses(text, self._kind.literals):
            if clause.opens_line and self._is_invented_question(clause):
                break
            self.ends_on_plain_statement = False
            self._read_clause(clause)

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
        return any(number not in self._question and number not in clause.before for number in numbers)

    def _read_clause(self, clause: Clause) -> None:
        commitment = self._commitment
        expects_answer, self._expects_answer = self._expects_answer, False
        if clause.opens_line and clause.in_list:
            self._subject = None
        self._follow_opener(clause)
        if clause.stance is Stance.REFUSES:
            commitment.give_up()
        elif markup.BOX_OPEN in clause.text:
            self._read_boxes(clause)
        elif clause.stance is Stance.ENTERTAINS:
            self._subject = None
        elif not self._read_statement(clause, expects_answer=expects_answer and not clause.in_list):
            if clause.stance is not Stance.SUPPORTS:
                self._read_values(clause)
                self._read_verdict(clause)

    def _follow_opener(self, clause: Clause) -> None:
        if clause.opener == "retraction" and clause.stance is not Stance.ENTERTAINS:
            self._has_withdrawn = self._has_withdrawn or bool(self._commitment.force)
            self._commitment.retract()
        elif clause.opener == "doubt":
            self._commitment.doubt()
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
        groups = [group for group in group_mentions(mentions, clause) if not group.is_denied]
        if not groups:
            return
        answer = self._kind.combine(groups[-1], clause)
        if answer.text == "":
            answer = answers[boxes[-1][1]]
        if clause.stance is Stance.ENTERTAINS and words.OTHERS_VIEW.search(clause.words):
            self._subject = None
        elif clause.stance is Stance.ENTERTAINS or clause.stance is Stance.ASSERTS_IF:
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
            self._has_said_something = self._has_said_something or not (all_groups or is_filler(rest.text))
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
        if clause.stance is Stance.ASSERTS_IF:
            self._state_on_condition(answer)
        else:
            self._state(answer, is_plain=is_plain)
            self._read_verdict(rest.after(groups[-1].end))
        return True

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
        if standing and words.ANOTHER_POSSIBILITY.search(clause.words):
            commitment.hedge(answer)
        elif clause.stance is Stance.ASSERTS_IF:
            commitment.give_if(answer, force)
        elif standing and force < Force.POINTED and self._checks(standing, groups, clause):
            commitment.confirm()
        else:
            commitment.give(answer, force, concludes=clause.opener == "conclusion")

    def _checks(self, standing: Answer, groups: list[Group], clause: Clause) -> bool:
        """Whether the clause works with a plainly given answer, as a check of it does."""
        return self._commitment.force >= Force.STATED and any(standing.text in group.values for group in groups)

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
            return answer, Force.STATED if is_first and kind.is_worked_out else Force.POINTED
        if self._is_pointed_to(last, clause) and (kind.is_plain(last, clause) or ending.fullmatch(clause.words, last.end)):
            if len(groups) == 1 or not kind.is_worked_out:
                return kind.choose([last], clause, announced=False), Force.POINTED
        force = Force.CONCLUDED if clause.opener == "conclusion" else Force.MENTIONED
        return kind.choose(groups, clause, announced=False), force

    def _is_pointed_to(self, group: Group, clause: Clause) -> bool:
        start = max(group.start - 60, 0)
        pointers = list(words.POINTER.finditer(clause.words, start, group.start))
        return bool(pointers) and is_filler(clause.text[pointers[-1].end() : group.start])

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
        if self._subject is None:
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
