"""What `infer` gives any kind of environment, shown with ones that run in this process."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from airflow_compass.activity import activity
from airflow_compass.backends.api import dispatch
from airflow_compass.client.backend_pool import BackendPool
from airflow_compass.environments.base import Environment, EpisodeError
from airflow_compass.errors import IncompleteError
from airflow_compass.records import Access, EpisodeResult, PlannedEnvironment
from airflow_compass.results.reader import RunReader
from airflow_compass.results.usage import RunUsage, Served
from airflow_compass.spec import Generation
from airflow_compass.stages.infer import episodes, infer_shard
from tests.client.test_episodes import planned
from tests.support.project import wait_until
from tests.support.scripted_models import CHATML_TOKENS, chatml, save_scripted_model
from tests.support.servers import completion, error
from tests.support.tool_server import ToolServer


def said(text):
    return [{"role": "user", "content": text}]


def ended(messages=()):
    return EpisodeResult(messages=list(messages), scores={"score": 1})


@pytest.fixture
def server():
    with ToolServer(lambda body: f"Seed {body.get('seed')}.") as server:
        yield server


class Rig:
    """Plans runs of sums, and has a coroutine function play their samples."""

    def __init__(self, project, monkeypatch):
        self._project, self._monkeypatch = project, monkeypatch
        self.closed = 0

    def plan(self, play, model, samples=2, **roles):
        rig = self

        class Scripted(Environment):
            async def play(self, sample, exchange):
                return await play(sample, exchange)

            def close(self):
                rig.closed += 1

        self._monkeypatch.setattr(episodes, "open_environment", Scripted)
        run, plan = planned(self._project, models=[model, *roles.values()], datasets=[self._project.sums(samples)])
        needs = {f"needs_{role}": True for role in roles}
        environment = PlannedEnvironment(kind="scripted", version="1", max_steps=9, **needs)
        changes = {
            "datasets": {"sums": plan.datasets["sums"].model_copy(update={"environment": environment})},
            "models": {model["name"]: plan.models[model["name"]]},
            "shards": plan.shards[:1],
            "user_reasoning_room": 32_768,
            **{role: plan.models[spec["name"]] for role, spec in roles.items()},
        }
        return run, plan.model_copy(update=changes)

    @staticmethod
    def infer(run, plan):
        with BackendPool(lambda model: Access()) as backends:
            infer_shard(run, plan, plan.shards[0], backends)
        return replies(run, plan)


def replies(run, plan):
    return [reply for _, reply in RunReader(run, plan).shard_replies(plan.shards[0])]


def paid_replies(run, plan):
    with RunUsage(RunReader(run, plan)) as usage:
        return {row.model: (row.replies, row.cached_replies) for row in usage.totals({}, Served())}


@pytest.fixture
def rig(project, monkeypatch):
    return Rig(project, monkeypatch)


def test_an_episode_may_end_without_a_step(rig, server):
    async def play(sample, exchange):
        return ended(exchange.opening)

    run, plan = rig.plan(play, server.model(), samples=20)
    assert [reply.episode.scores for reply in rig.infer(run, plan)] == [{"score": 1}] * 20
    assert (server.calls, paid_replies(run, plan), rig.closed) == ([], {"api": (0, 0)}, 1)


def test_a_failed_request_fails_the_sample_even_if_the_environment_goes_on(rig):
    async def play(sample, exchange):
        for text in ("first", "second"):
            with pytest.raises(EpisodeError):
                await exchange.ask_model(said(text))
        return ended()

    with ToolServer(lambda body: error(400, "No.")) as server:
        run, plan = rig.plan(play, server.model(), samples=1)
        with pytest.raises(IncompleteError, match=r"No\."):
            rig.infer(run, plan)
    assert (len(server.calls), replies(run, plan)[0].episode.scores) == (1, {})


def test_a_bug_in_the_environment_fails_one_sample_and_keeps_its_steps(rig, server):
    async def play(sample, exchange):
        await exchange.ask_model(exchange.opening)
        await exchange.call(divmod, 1, sample.index)
        return ended()

    run, plan = rig.plan(play, server.model())
    with pytest.raises(IncompleteError, match=r"1 failed .* ZeroDivisionError"):
        rig.infer(run, plan)
    failed, sound = replies(run, plan)
    assert (len(failed.earlier), len(failed.episode.messages), sound.error) == (1, 2, None)


def test_an_interrupt_closes_each_episode_and_the_environment(rig, server):
    opened, freed = [], []

    async def play(sample, exchange):
        opened.append(sample.index)
        try:
            await exchange.ask_model(exchange.opening)
            raise KeyboardInterrupt
        finally:
            freed.append(sample.index)

    with pytest.raises(KeyboardInterrupt):
        rig.infer(*rig.plan(play, server.model(), samples=5))
    assert (opened, sorted(freed), rig.closed) == ([0, 1, 2, 3, 4], opened, 1)


def test_asking_the_same_again_is_another_draw_that_is_cached_too(rig, server):
    async def play(sample, exchange):
        for _ in range(3):
            await exchange.ask_model(said("Pick one."), generation=Generation(temperature=1))
        return ended()

    first, again = (rig.infer(*rig.plan(play, server.model(), samples=1))[0] for _ in range(2))
    assert len({step.text for step in first.turns}) == len(server.calls) == 3
    assert [step.text for step in again.turns] == [step.text for step in first.turns]


def test_the_request_after_a_tool_waits_for_no_other_reply(rig, monkeypatch):
    monkeypatch.setattr(dispatch, "LONGEST_WAIT_SECONDS", 600)
    tool_has_led_to_a_request = threading.Event()

    def model(body):
        if body["messages"] == said("slow"):
            assert tool_has_led_to_a_request.wait(60)
        else:
            tool_has_led_to_a_request.set()
        return "Yes."

    async def play(sample, exchange):
        if sample.index:
            await exchange.call(wait_until, lambda: server.calls)
        await exchange.ask_model(said("after the tool" if sample.index else "slow"))
        return ended()

    with ToolServer(model) as server:
        assert [reply.text for reply in rig.infer(*rig.plan(play, server.model(retries=0)))] == ["Yes."] * 2


async def talk(sample, exchange):
    wish = await exchange.ask_user(said(f"Wish for {sample.index}."), generation=Generation(temperature=1))
    reply = await exchange.ask_model(said(f"{sample.index}: {wish.text}"))
    return ended([wish.as_message(), reply.as_message()])


def test_both_models_get_room_to_reason_and_a_rerun_asks_neither(rig):
    def thinker(body):
        if body["max_tokens"] < 10_000:
            return completion(None, finish="length", reasoning_content="Hm")
        return completion("Yes.", reasoning_content="Hm, well.")

    with ToolServer(thinker) as server:
        first = rig.infer(*rig.plan(talk, server.model(), 5, user=server.model("user")))
        asked = len(server.calls)
        again = rig.infer(*rig.plan(talk, server.model(), 5, user=server.model("user")))
    assert [message["content"] for reply in first + again for message in reply.episode.messages] == ["Yes."] * 20
    assert len(server.calls) == asked


def test_an_idle_user_gives_no_sign_of_life_that_would_hide_a_stall(rig, server, monkeypatch):
    monkeypatch.setattr(dispatch, "LONGEST_WAIT_SECONDS", 0.01)

    async def play(sample, exchange):
        await exchange.ask_user(said("Hello."))
        # It blocks the main thread, as an engine that hangs would.
        wait_until(lambda: activity.silence > 0.5, seconds=30)
        return ended()

    [reply] = rig.infer(*rig.plan(play, server.model(), 1, user=server.model("user")))
    assert reply.error is None


def test_overlapping_runs_buy_each_step_of_both_models_once(rig, server):
    with ToolServer(lambda body: f"Wish number {len(user.calls)}.") as user:
        runs = [rig.plan(talk, server.model(concurrency=4), 40, user=user.model("user")) for _ in range(2)]
        with ThreadPoolExecutor() as threads:
            first, second = threads.map(lambda run_and_plan: rig.infer(*run_and_plan), runs)
    assert [reply.episode.messages for reply in first] == [reply.episode.messages for reply in second]
    assert (len(server.calls), len(user.calls)) == (40, 40)


def test_the_user_and_the_judge_are_asked_and_billed_apart(rig, server):
    async def play(sample, exchange):
        result = await talk(sample, exchange)
        await exchange.ask_judge(said(f"Was {sample.index} good?"))
        return result

    roles = {"user": server.model("user", model="fake-1"), "judge": server.model("judge", model="fake-2")}
    for spec in roles.values():
        spec["options"] = {"check_model": False}
    run, plan = rig.plan(play, server.model(), **roles)
    rig.infer(run, plan)
    assert paid_replies(run, plan) == {"api": (2, 0), "user": (2, 0), "judge": (2, 0)}


@pytest.mark.slow
@pytest.mark.parametrize("local_role", ["model", "user"])
def test_a_model_that_loads_weights_plays_beside_one_behind_an_api(rig, server, tmp_path, local_role):
    folder = save_scripted_model(
        tmp_path / "local", reply=["Lima"], special_tokens=CHATML_TOKENS, template=chatml(), eos="<|im_end|>"
    )
    local = {
        "name": "local",
        "backend": "transformers",
        "model": folder,
        "generation": {"max_tokens": 4, "temperature": 0},
    }
    model, user = (local, server.model()) if local_role == "model" else (server.model(), local)
    run, plan = rig.plan(talk, model, 5, user=user)
    texts = [reply.episode.messages[local_role == "model"]["content"] for reply in rig.infer(run, plan)]
    assert (texts, paid_replies(run, plan)) == (["Lima"] * 5, {"api": (5, 0), "local": (5, 0)})
