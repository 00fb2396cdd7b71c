"""Plays a sample with the tools of a user's class and of MCP servers, and perhaps with a simulated user."""

from airflow_compass.environments.base import Environment, EpisodeError, Exchange, WindowError
from airflow_compass.environments.sessions import Session, Sessions
from airflow_compass.environments.settings import ClassSettings
from airflow_compass.environments.simulated_user import SimulatedUser
from airflow_compass.fields import as_text
from airflow_compass.records import EpisodeResult, Message, PlannedEnvironment, Sample
from airflow_compass.records.requests import Ending


class ClassEnvironment(Environment):
    """The model is asked again after each reply with calls. A reply without any goes to the user, or is the last."""

    def __init__(self, planned: PlannedEnvironment) -> None:
        super().__init__(planned)
        self._settings = ClassSettings(**planned.settings)
        self._tools = self._settings.offered_tools
        self._sessions = Sessions(self._settings, planned.source)
        self.max_open = self._settings.max_episodes

    async def play(self, sample: Sample, exchange: Exchange) -> EpisodeResult:
        session = Session(self._sessions, sample.row, exchange.name.repeat)
        messages = list(exchange.opening)
        try:
            ending = await self._converse(messages, sample, session, exchange)
            scores = await exchange.call(self._finish, session, messages)
        except EpisodeError:
            await exchange.call(session.close)
            raise
        finally:
            session.drop()
        return EpisodeResult(
            messages=messages,
            ending=ending,
            scores={metric: float(value) for metric, value in scores.items()},
            graded=not isinstance(next(iter(scores.values()), False), bool),
        )

    def close(self) -> None:
        self._sessions.close()

    async def _converse(self, messages: list[Message], sample: Sample, session: Session, exchange: Exchange) -> Ending:
        """Add to the messages until the episode ends."""
        later_turns = list(sample.later_turns)
        user = self._simulated_user(sample, exchange)
        if user and not sample.question[-1]["content"]:
            messages[-1] = {**messages[-1], "content": messages[-1]["content"] + await user.open()}
        elif user:
            user.recall(sample.question)

        # What the agent says beside its calls reaches the user too.
        unheard: list[str] = []
        for _ in range(self.planned.max_steps):
            try:
                reply = await exchange.ask_model(messages.copy(), self._tools)
            except WindowError:
                return "window"
            messages.append(reply.as_message())
            unheard += filter(str.strip, [reply.text or reply.refusal or ""])
            if reply.tool_calls:
                messages += await exchange.call(session.run, reply.tool_calls)
            elif later_turns:
                messages += later_turns.pop(0)
            elif user and (answer := await user.answer("\n\n".join(unheard))):
                messages.append(Message(role="user", content=answer))
                unheard.clear()
            else:
                return "finished"
        return "max_steps"

    def _simulated_user(self, sample: Sample, exchange: Exchange) -> SimulatedUser | None:
        column = self._settings.user_instructions
        instructions = as_text(sample.row.get(column)).strip() if column else ""
        return SimulatedUser(instructions, exchange) if instructions else None

    def _finish(self, session: Session, messages: list[Message]) -> dict[str, bool | float]:
        # Even if no tool was called, so that a broken row fails whatever the model does.
        if self._settings.target:
            session.start()
        scores = session.score(messages) if self._settings.scores else {}
        session.close()
        primary, first = self._settings.primary_metric, next(iter(scores), None)
        if primary in scores and first != primary:
            raise EpisodeError(
                f"The score of {self._settings.label} returns {first!r} first here, but {primary!r} for other "
                "episodes. The first key is the primary metric, so return the keys in one order.",
                retryable=False,
            )
        return scores
