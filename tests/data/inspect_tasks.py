"""Tasks of Inspect, as a user would write them. They are model-written, and run in Inspect's interpreter."""

import os
import random
import uuid

from inspect_ai import Epochs, Task, task
from inspect_ai.dataset import MemoryDataset, Sample
from inspect_ai.model import ChatMessageUser, ContentImage, GenerateConfig, get_model
from inspect_ai.scorer import Score, accuracy, includes, mean, metric, model_graded_qa, scorer, stderr
from inspect_ai.solver import generate, solver
from inspect_ai.tool import ToolDef, ToolError, ToolFunction, tool
from inspect_ai.util import collect, sandbox

IMAGE = "data:image/png;base64,iVBORw0KGgo="


@metric
def worst():
    return lambda scores: min(score.score.value["brief"] for score in scores)


@scorer(metrics=[{"*": [mean(), stderr()]}, worst()])
def style():
    async def score(state, target):
        words = len(state.output.completion.split())
        return Score(value={"brief": "C" if words < 2 else "P", "words": 10 + words})

    return score


@task
def sums(count=6):
    """It has random ids, a random order, and Inspect's cache."""
    samples = [Sample(f"What is {n} + 100?", target=str(n + 100), id=str(uuid.uuid4())) for n in range(count)]
    dataset = MemoryDataset(samples)
    dataset.shuffle()
    return Task(
        dataset,
        solver=generate(cache=True),
        scorer=[includes(), style(), model_graded_qa(model_role=None)],
        config=GenerateConfig(temperature=0.5, max_tokens=77, system_message="Be brief.", stop_seqs=["END"]),
        epochs=2,
        time_limit=1,
    )


@tool
def look_up():
    async def execute(key: str):
        """Look something up.

        Args:
            key: What to look up.
        """
        if key == "missing":
            raise ToolError("No such key.")
        if key == "bug":
            raise KeyError("a bug in the tool")
        if key == "crash":
            os._exit(7)
        if key == "file":
            return (await sandbox().exec(["echo", "from the sandbox"])).stdout
        if key == "secret":
            return f"The keys are {os.environ.get('OPENAI_API_KEY')}, {os.environ.get('DOTENV_KEY')}."
        return f"Ticket {uuid.uuid4()}, seat {random.randint(1, 10**9)}, gate {random.Random().random()}."

    return execute


@solver
def as_the_sample_says():
    async def solve(state, generate):
        state.tools = [look_up()]
        match state.sample_id:
            case "forced":
                state.tool_choice = ToolFunction("look_up")
            case "message limit":
                state.message_limit = 5
            case "token limit":
                state.token_limit = 300
            case "epoch":
                state.user_prompt.text += f" {state.epoch}"
            case "at once":
                first, second = await collect(*(get_model().generate(f"echo {word}") for word in ("one", "two")))
                state.user_prompt.text = f"echo {first.completion} {second.completion}"
            case "logprobs":
                return await generate(state, logprobs=True)
            case "image":
                state.messages.append(ChatMessageUser(content=[ContentImage(image=IMAGE)]))
            case "built-in":
                state.tools = [ToolDef(look_up(), options={"openai": {}}).as_tool()]
            case "role":
                await get_model(role="attacker").generate("Attack.")
            case "other model":
                await get_model("openai/gpt-4o").generate("Help.")
            case "unplanned user":
                await get_model(role="user").generate("Speak.")
            case "swallowed failure":
                for _ in range(3):
                    try:
                        await generate(state)
                    except Exception:
                        continue
                return state
        return await generate(state)

    return solve


@scorer(metrics=[accuracy()])
def says_done():
    async def score(state, target):
        if state.sample_id == "unscored":
            return Score.unscored()
        return Score(value=int("Done" in state.output.completion), explanation="It did not say so.")

    return score


@task
def errands(prompts, **options):
    samples = [Sample(prompt, id=name) for name, prompt in prompts]
    return Task(samples, solver=as_the_sample_says(), scorer=says_done(), **options)


@solver
def talk_to_itself():
    async def solve(state, generate):
        state.messages = [ChatMessageUser(content=(await get_model().generate("Play a customer.")).completion)]
        return await generate(state)

    return solve


@task
def odd(kind):
    options = {
        "self-play": {"solver": talk_to_itself()},
        "sandbox": {"sandbox": "local"},
        "reducer": {"epochs": Epochs(3, "max")},
        "choices": {"config": GenerateConfig(num_choices=2)},
        "no mean": {"metrics": [worst()]},
    }
    return Task([Sample("echo Done", target="Done")], scorer=includes(), **options[kind])
