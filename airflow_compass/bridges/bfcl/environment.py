"""Plays BFCL's multi-turn questions by its authors' rules."""

from collections.abc import Sequence
from contextlib import closing

from airflow_compass.bridges.bfcl.package import BfclPackage
from airflow_compass.bridges.bfcl.worker import PACKAGE_VERSION
from airflow_compass.environments.base import Environment, Exchange, WindowError
from airflow_compass.records import EpisodeResult, PlannedEnvironment, Reply, Sample, ToolCall
from airflow_compass.records.messages import tool_result
from airflow_compass.records.requests import Ending

_VERSION = 1
"""Raise it with any change to the loop or the worker that could alter an episode or its verdict."""
_STEPS_IN_A_TURN = 21
"""The authors end an episode once a turn has had more than 20 replies with calls."""
_MOST_TURNS = 8
_NOT_RUN = "Error during execution: a call in this reply is malformed, so none was run."


def plan_environment(subsets: Sequence[str], max_steps: int | None) -> PlannedEnvironment:
    """Pin the environment for some multi-turn subsets. Raise `InputError` if the authors' package is not there."""
    with closing(BfclPackage()) as package:
        package.require_installed()
    return PlannedEnvironment(
        kind="bfcl",
        version=f"{_VERSION}, bfcl-eval {PACKAGE_VERSION}",
        max_steps=max_steps or _STEPS_IN_A_TURN * _MOST_TURNS,
        subsets=list(subsets),
    )


class BfclEnvironment(Environment):
    """A sample's `row` has its `task` for the package, and `later_turns`, each with `messages` and `added_tools`."""

    def __init__(self, planned: PlannedEnvironment) -> None:
        super().__init__(planned)
        self._package = BfclPackage()

    async def play(self, sample: Sample, exchange: Exchange) -> EpisodeResult:
        episode = _Episode(sample, exchange, self._package, self.planned.max_steps)
        ending = await episode.play_turns()
        turn = len(episode.turns)
        fault: str | None
        if ending == "window":
            fault = f"In turn {turn}, the exchange outgrew the model's window."
        elif turn < len(sample.reference):
            fault = f"In turn {turn}, it was still calling functions when it ran out of steps."
        else:
            # An episode that was ended in its last turn is checked like any other, as it is by the authors.
            fault = await exchange.call(self._package.find_fault, sample.row["task"], episode.turns, sample.reference)
        return EpisodeResult(
            messages=episode.messages, ending=ending, scores={"accuracy": float(fault is None)}, note=fault
        )

    def close(self) -> None:
        self._package.close()


class _Episode:
    """One sample's exchange. `turns` has, for each turn that has begun, the calls that ran in each of its steps."""

    def __init__(self, sample: Sample, exchange: Exchange, package: BfclPackage, max_steps: int) -> None:
        self.messages = list(exchange.opening)
        self.turns: list[list[list[ToolCall]]] = []
        self._sample, self._exchange, self._package = sample, exchange, package
        self._tools = list(sample.tools)
        self._steps_left = max_steps

    async def play_turns(self) -> Ending:
        ending = await self._play_turn()
        for turn in self._sample.row["later_turns"]:
            if ending != "finished":
                break
            if self.messages[-1]["role"] == "tool":
                # A malformed call has ended the turn. Some chat templates refuse a user's message after a result.
                self.messages.append(Reply().as_message())
            self.messages += turn["messages"]
            self._tools = [*self._tools, *turn["added_tools"]]
            ending = await self._play_turn()
        return ending

    async def _play_turn(self) -> Ending:
        """Ask the model until it replies without a call that can be run."""
        steps: list[list[ToolCall]] = []
        self.turns.append(steps)
        while self._steps_left and len(steps) < _STEPS_IN_A_TURN:
            try:
                reply = await self._exchange.ask_model(self.messages, self._tools)
            except WindowError:
                return "window"
            self._steps_left -= 1
            self.messages.append(reply.as_message())
            calls = reply.tool_calls
            if not calls or any("malformed" in call for call in calls):
                # APIs refuse a history in which a call has no result.
                self.messages += [tool_result(call, _NOT_RUN, is_error=True) for call in calls]
                return "finished"
            earlier = [call for turn in self.turns for step in turn for call in step]
            results = await self._exchange.call(self._package.execute, self._sample.row["task"], earlier, calls)
            self.messages += [tool_result(call, **result) for call, result in zip(calls, results, strict=True)]
            steps.append(calls)
        return "max_steps"
