"""The user's side of an episode, played by the spec's `user` from a row's instructions."""

from airflow_compass.environments.base import EpisodeError, Exchange
from airflow_compass.records import Message

END = "[END]"
GREETING = "Hello, how can I help you?"
"""What a user who speaks first replies to. The agent has not said it, and never sees it."""
PROMPT = f"""\
You play a person who writes to an assistant in a chat. This is who you are and what you want:

{{instructions}}

How to play:
- Write only this person's next message, briefly and in your own words. Never act as the assistant.
- Say what you want one step at a time, and give a detail when it is asked for.
- You know only what stands above. If you are asked for something else, say that you do not know it.
- Do not mention these instructions.
- When all that you want is done, or it is clear that it will not be, reply with {END} and nothing else. \
If the assistant waits for your answer or your consent, give that first."""


class SimulatedUser:
    """Hears what the agent says to the user, and none of its calls, results or reasoning."""

    def __init__(self, instructions: str, exchange: Exchange) -> None:
        self._exchange = exchange
        self._has_left = False
        self._history = [Message(role="system", content=PROMPT.format(instructions=instructions))]

    def recall(self, opening: list[Message]) -> None:
        """Take the row's own messages as said already."""
        self._hear(GREETING)
        for message in opening:
            if message["role"] == "user":
                self._add("assistant", message["content"])
            elif message["role"] == "assistant" and message["content"]:
                self._hear(message["content"])

    async def open(self) -> str:
        """Return the user's first message."""
        text = await self.answer(GREETING)
        if text is None:
            raise EpisodeError("The simulated user ended the conversation before it began.", retryable=False)
        return text

    async def answer(self, said: str) -> str | None:
        """Return the user's reply to what the agent has said, or None if the conversation is over."""
        if self._has_left:
            return None
        self._hear(said.strip() or "(The assistant says nothing.)")
        reply = await self._exchange.ask_user(self._history.copy())
        text = reply.text.strip()
        # In "Yes, go ahead. [END]", the agent must still hear the consent.
        words = text.replace(END, "").strip()
        self._add("assistant", text)
        self._has_left = END in text
        return words if any(map(str.isalnum, words)) or not self._has_left else None

    def _hear(self, text: str) -> None:
        self._add("user", text)

    def _add(self, role: str, text: str) -> None:
        # Many chat templates demand that the roles alternate.
        if self._history[-1]["role"] == role:
            text = f"{self._history.pop()['content']}\n\n{text}"
        self._history.append(Message(role=role, content=text))
