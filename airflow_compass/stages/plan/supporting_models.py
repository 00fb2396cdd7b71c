"""Planning the models that an environment asks beside the evaluated one. Who they are is part of its protocol."""

from collections.abc import Mapping, Sequence

from airflow_compass.digest import digest
from airflow_compass.errors import InputError
from airflow_compass.records import Decoding, PlannedDataset, PlannedModel
from airflow_compass.records.environments import Role
from airflow_compass.spec import Spec
from airflow_compass.spec.backends import traits_of

SupportingModels = Mapping[Role, PlannedModel | None]

_TITLES: dict[Role, str] = {"user": "a simulated user", "judge": "a judge"}


def roles_in(dataset: PlannedDataset) -> list[Role]:
    """Return the models that the dataset's environment asks beside the evaluated one."""
    return dataset.environment.roles if dataset.environment else []


def check_roles(spec: Spec, datasets: Sequence[PlannedDataset]) -> None:
    """Raise if an environment lacks a model that it asks, or if that could not run beside the evaluated one."""
    for dataset in datasets:
        evaluated = [model for model in spec.models if not model.datasets or dataset.name in model.datasets]
        local_names = [model.name for model in evaluated if traits_of(model.backend).loads_weights]
        for role in roles_in(dataset):
            model = spec.user if role == "user" else spec.judge
            if model is None:
                raise InputError(
                    f"Dataset {dataset.name!r} needs {_TITLES[role]}, but the spec names none. "
                    f"Add one, such as {role}: {{backend: openai, model: NAME}}."
                )
            traits = traits_of(model.backend)
            if role == "judge" and traits.replays:
                raise InputError(
                    f"Dataset {dataset.name!r} asks the judge about episodes that are yet to be played, so its "
                    "verdicts cannot be recorded ones. Give the judge another backend."
                )
            if traits.loads_weights and local_names:
                raise InputError(
                    f"{role}: on {dataset.name!r} it would be loaded together with {local_names[0]!r}, and a task "
                    f"holds one model's weights. Serve it, as with vllm serve {model.model}, and write "
                    f"{role}: {{backend: openai, model: {model.model}, base_url: URL}}."
                )
            if traits.loads_weights:
                local_names.append(model.name)


def check_takes_turns(dataset: PlannedDataset, models: SupportingModels) -> None:
    """Raise if a base model has a role. It would not end its turn."""
    for role in roles_in(dataset):
        model = models[role]
        if model and model.spec.chat is False:
            raise InputError(f"{role}: {model.source} is no chat model, which {dataset.name!r} needs. Name one.")


def with_supporting_models(dataset: PlannedDataset, models: SupportingModels) -> PlannedDataset:
    """Add the models that the dataset's environment asks to that environment, and to the protocols."""
    identities = {role: _identity(model) for role in roles_in(dataset) if (model := models[role])}
    if dataset.environment is None or not identities:
        return dataset
    subsets = [
        subset.model_copy(update={"protocol": digest(subset.protocol, identities)})
        if dataset.environment.plays(subset.name)
        else subset
        for subset in dataset.subsets
    ]
    environment = dataset.environment.model_copy(
        update={"user": identities.get("user"), "judge": identities.get("judge")}
    )
    protocol = digest(dataset.protocol, identities)
    return dataset.model_copy(update={"environment": environment, "protocol": protocol, "subsets": subsets})


def has_sampling_user(dataset: PlannedDataset, user: PlannedModel | None) -> bool:
    """Whether the dataset's repeats differ through its simulated user, even for a greedy model."""
    if user is None or "user" not in roles_in(dataset):
        return False
    return bool(user.spec.generation.temperature) or user.always_samples or user.traits.replays


def _identity(model: PlannedModel) -> str:
    generation = model.spec.generation
    # A temperature of 0 that the spec states overrides an environment's, and one that it leaves out does not.
    return digest(model.fingerprint, Decoding.of(generation).reply_settings(model.spec), generation.temperature is None)
