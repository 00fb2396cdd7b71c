"""The one reader of replies. It goes through a reply's clauses once, and finds the answer that they commit to.

`clauses` splits the reply and tells what each clause does. `claims` finds the answer that one clause gives, with the
help of a `Kind` of value. `relations` says what that does to an earlier answer, and `commitment` keeps the outcome.
"""

import re
from dataclasses import replace

from airflow_compass.scoring.answers import markup
from airflow_compass.scoring.answers import vocabulary as words
from airflow_compass.scoring.answers.answer import NO_ANSWER, UNCLEAR, Answer
from airflow_compass.scoring.answers.claims import Claim, Finding, Force, find_boxed, find_implied, find_stated
from airflow_compass.scoring.answers.clauses import Clause, Stance, split_clauses
from airflow_compass.scoring.answers.commitment import Commitment
from airflow_compass.scoring.answers.kinds.base import Kind
from airflow_compass.scoring.answers.questions import Question
from airflow_compass.scoring.answers.relations import Mode

_LONG_REPLY = 1000
_ONE_PARAGRAPH = 250
_ONE_SENTENCE = 80
_SAYS_SOMETHING = re.compile(r"[^\W\d_]{2}|\d")


def read_answer(reply: str, kind: Kind, *, question: str = "", cut_off: bool = False) -> Answer:
    """Return the answer that a reply commits to, apart from what it quotes, supposes, rejects or takes back.

    Args:
        reply: The reply, without its reasoning.
        kind: The kind of value that is wanted.
        question: What was asked. It shows which conditions and numbers are given, and which sentence answers.
        cut_off: Whether the reply was cut off. Its last values are then steps on the way, and no answer.

    Returns:
        The answer, `NO_ANSWER` for a reply that refuses, hedges or never gets there, or else `UNCLEAR`.
    """
    text = markup.plain(reply)
    if answer := _stated_in_last_line(text, kind):
        return answer
    reading = Reading(text, kind, question)
    answer = reading.outcome(cut_off=cut_off)
    if answer.unclear and words.NOTHING_SAID.fullmatch(text[:_ONE_SENTENCE].lower()):
        return NO_ANSWER
    if answer.unclear:
        return _only_bold_value(reply, kind, reading) or answer
    return answer


def _stated_in_last_line(text: str, kind: Kind) -> Answer | None:
    """Return the answer of a reply whose last line leaves no doubt, as most do. The rest then need not be read."""
    earlier_lines, _, last_line = text.rpartition("\n")
    if not earlier_lines or words.NEW_QUESTION.search(earlier_lines.lower()):
        return None
    clauses = list(split_clauses(last_line, kind.literals))
    if len(clauses) != 1 or clauses[0].stance is not Stance.ASSERTS or words.WOULD.search(clauses[0].words):
        return None
    if markup.BOX_OPEN in last_line:
        claim = find_boxed(clauses[0], kind).claim
        is_plain = claim and not words.ANOTHER_PART.search(claim.lead_in) and len(last_line) - claim.end < len("$$.) ")
    else:
        finding = find_stated(clauses[0], kind, is_announced=False, is_first=False)
        claim = finding.claim if finding else None
        is_plain = claim and claim.is_bare
    return claim.answer if claim and is_plain and claim.answer.text else None


def _only_bold_value(reply: str, kind: Kind, reading: "Reading") -> Answer | None:
    """Settle a reply that states no answer by its bold type, if that stresses one of its values and no other."""
    if reading.is_stated:
        return None
    # A heading or a whole sentence in bold stresses no value.
    spans = {span for span in markup.bold_spans(reply) if len(span.split()) <= 3 and not span.endswith((":", "."))}
    stressed = {kind.unbox(markup.plain(span)) for span in spans}
    candidates = [answer for answer in stressed if answer.text in reading.affirmed_values]
    return candidates[0] if len(candidates) == 1 else None


class Reading:
    """One pass through a plain reply, up to a question that a base model goes on to invent.

    Attributes:
        affirmed_values: Each value that the reply names in its own voice.
    """

    def __init__(self, text: str, kind: Kind, question: str) -> None:
        self.affirmed_values: set[str] = set()
        self._kind, self._question = kind, Question(question)
        self._commitment = Commitment(kind, self._question)
        self._subject: Claim | None = None
        """What a "this is wrong" would be about."""
        self._is_answer_announced = False
        self._is_in_answer_list = False
        self._is_condition_given = False
        self._has_said_something = False
        self._is_broken_off = False
        for clause in split_clauses(text, kind.literals, kind.shortest_list):
            if self._is_invented_question(clause):
                break
            self._read(self._in_light_of_the_question(clause))
            self._is_broken_off = clause.is_last and self._breaks_off(clause)

    @property
    def is_stated(self) -> bool:
        """Whether the reply has said outright what its answer is."""
        return self._commitment.force == Force.STATED

    def outcome(self, *, cut_off: bool) -> Answer:
        """Return the answer that the reply has committed to."""
        if cut_off or self._is_broken_off:
            claim = self._commitment.standing
            # An option's text in mid-reply may be one more fact that the working has derived.
            is_given = (
                claim and not self._kind.is_worked_out and (claim.is_marked or claim.clause.start < _ONE_SENTENCE)
            )
            answer = self._commitment.outcome(Force.POINTED if is_given else Force.STATED)
            return answer if answer and answer.text else NO_ANSWER
        if self._is_only_in_the_working():
            return UNCLEAR
        return self._commitment.outcome(Force.MENTIONED) or (UNCLEAR if self._has_said_something else NO_ANSWER)

    def _breaks_off(self, clause: Clause) -> bool:
        """Whether a reply ends in mid-sentence. Recorded replies often do not say that they were cut off."""
        if words.BROKEN_OFF.search(clause.words[-10:]):
            return True
        claim = self._commitment.standing
        is_unfinished = clause.text[-1].isalnum() and clause.start > _LONG_REPLY and clause.end == len(clause.reply)
        return is_unfinished and not (claim and claim.clause.start == clause.start)

    def _is_only_in_the_working(self) -> bool:
        """Whether the standing option was only met on the way, far from both ends of the reply."""
        claim = self._commitment.standing
        if claim is None or self._kind.is_worked_out or self._kind.comes_first or claim.force is Force.STATED:
            return False
        clause = claim.clause
        is_in_the_middle = min(clause.start, len(clause.reply) - clause.end) > _ONE_PARAGRAPH
        return is_in_the_middle and not (claim.is_marked and claim.force > Force.MENTIONED)

    def _is_invented_question(self, clause: Clause) -> bool:
        heading = words.NEW_QUESTION.match(clause.words) if clause.opens_line else None
        if not heading or not self._commitment.force:
            return False
        if not self._kind.is_worked_out:
            return self._commitment.force >= Force.CONCLUDED
        # A question that is only restated brings no numbers of its own.
        asked = clause.text[heading.end() :] + clause.rest_of_line
        if any(
            not self._question.gives(number) and number not in clause.before for number in re.findall(r"\d+", asked)
        ):
            return True
        return self.is_stated and not self._question.sets(asked.lower())

    def _in_light_of_the_question(self, clause: Clause) -> Clause:
        """Return a clause as a plain assertion if its condition or reason only repeats the question's."""
        if clause.opens_sentence:
            self._is_condition_given = False
        if clause.opener == "condition":
            self._is_condition_given = self._question.sets(clause.words) and not self.is_stated
        is_given = self._is_condition_given and clause.stance in (Stance.ASSERTS_IF, Stance.SUPPOSES)
        # A short answer may stand in such a clause itself: "You go to jail if you throw three doubles".
        if self._kind.comes_first and clause.opener == "condition":
            is_given = self._is_condition_given
        elif self._kind.comes_first and clause.stance is Stance.SUPPORTS:
            is_given = clause.words.partition(" ")[0] in self._question.without_passage.split()
        return replace(clause, stance=Stance.ASSERTS) if is_given else clause

    def _read(self, clause: Clause) -> None:
        is_announced, self._is_answer_announced = self._is_answer_announced and not clause.in_list, False
        is_in_answer_list, self._is_in_answer_list = self._is_in_answer_list and clause.opens_line, False
        if clause.opens_line and clause.in_list:
            self._subject = None
        self._follow_opener(clause)
        finding = self._find(clause, is_announced=is_announced)
        claim = finding.claim
        self._has_said_something = self._has_said_something or (
            clause.stance is not Stance.ENTERTAINS
            and not finding.announces
            and bool(_SAYS_SOMETHING.search(clause.text))
        )
        self._is_answer_announced = finding.announces
        self.affirmed_values.update(finding.affirmed)
        for value in finding.denied:
            self._subject = None
            self._commitment.reject(Answer(value))
        if claim and is_in_answer_list and claim.is_bare and not clause.before.endswith("\n\n"):
            self._commitment.extend(claim)
            self._is_in_answer_list = True
        elif claim:
            self._commitment.take(claim, finding.affirmed)
            self._is_in_answer_list = is_announced and claim.is_bare and clause.opens_line
            if clause.opens_line or not clause.in_list:
                self._subject = claim
        if clause.stance in (Stance.ENTERTAINS, Stance.SUPPOSES):
            self._subject = None
        elif clause.stance is not Stance.SUPPORTS:
            self._follow_verdict(clause.after(claim.end) if claim and claim.force is Force.STATED else clause)

    def _find(self, clause: Clause, *, is_announced: bool) -> Finding:
        is_first = not self._commitment.force
        if clause.stance is Stance.REFUSES:
            return Finding()
        if markup.BOX_OPEN in clause.text:
            if clause.stance is not Stance.ENTERTAINS:
                return find_boxed(clause, self._kind)
            # A box is seldom wasted on what the reply does not mean, unless it says that it is another's.
            is_meant = not words.OTHERS_VIEW.search(clause.words) and not clause.words.endswith("?")
            return find_boxed(replace(clause, stance=Stance.SUPPOSES), self._kind) if is_meant else Finding()
        if clause.stance in (Stance.ENTERTAINS, Stance.SUPPOSES):
            return Finding()
        if stated := find_stated(clause, self._kind, is_announced=is_announced, is_first=is_first):
            return stated
        if clause.stance is Stance.SUPPORTS and not words.ANOTHER_POSSIBILITY.search(clause.words):
            return Finding()
        return find_implied(clause, self._kind, opens_reply=is_first and not self._has_said_something)

    def _follow_opener(self, clause: Clause) -> None:
        """Take note of a clause that withdraws, doubts, checks, explains or refuses."""
        commitment = self._commitment
        if clause.stance is Stance.REFUSES:
            if words.CANNOT_DECIDE.search(clause.words):
                commitment.enter(Mode.DOUBTING)
            commitment.give_up()
        elif clause.opener == "retraction" and clause.stance not in (Stance.ENTERTAINS, Stance.SUPPOSES):
            commitment.retract()
        elif clause.opener == "doubt":
            commitment.enter(Mode.DOUBTING)
        elif clause.words.startswith("unless it"):
            commitment.hedge()
        elif clause.opens_sentence and words.CHECK.match(clause.words):
            commitment.enter(Mode.CHECKING)
        elif clause.opens_sentence and words.REMARK.match(clause.words):
            commitment.enter(Mode.EXPLAINING)

    def _follow_verdict(self, clause: Clause) -> None:
        """Apply a "this is wrong" or "this is correct" to what was last named."""
        is_heading = clause.opens_line and clause.words.rstrip(":").isalpha()
        if self._subject is None or is_heading:
            return
        named_at = self._subject.clause.end
        if clause.start - named_at > _ONE_SENTENCE and not clause.in_list:
            return
        if words.VERDICT_WRONG.search(clause.words):
            self._commitment.reject(self._subject.answer, even_if_stated=not clause.in_list)
            self._subject = None
        elif not self._kind.is_worked_out and words.VERDICT_RIGHT.search(clause.words):
            self._commitment.take(replace(self._subject, force=Force.POINTED))
