"""The protocol that every backend follows. A backend knows nothing of scoring or of the cache."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Mapping
from pathlib import Path
from typing import ClassVar

from airflow_compass.backends.meter import Meter
from airflow_compass.digest import file_sha256
from airflow_compass.errors import InputError, ModelError
from airflow_compass.records import Access, PlannedDataset, PlannedModel, Reply, Request
from airflow_compass.spec import ModelSpec
from airflow_compass.spec.backends import BackendTraits

Answers = Generator[tuple[Request, Reply], None, None]


FileHasher = Callable[[Path], str]


def Host(hash_file: FileHasher = file_sha256) -> FileHasher:  # noqa: N802
    """Return the hasher unchanged. New code passes it to `open_backend` directly."""
    return hash_file


class Backend(ABC):
    VERSION: ClassVar[int] = 1
    """Part of the fingerprint. Raise it with any change that could alter a reply."""
    traits: ClassVar[BackendTraits] = BackendTraits()
    UNUSED_KEYS: ClassVar[tuple[str, ...]] = ()
    """Keys of a model that mean nothing here. Ignoring one would evaluate something other than what was asked."""

    def __init__(self, spec: ModelSpec, access: Access, hash_file: FileHasher = file_sha256) -> None:
        self.spec, self.access, self.hash_file = spec, access, hash_file
        self.label = f"Model {spec.name!r}"
        for key in self.UNUSED_KEYS:
            if getattr(spec, key):
                raise InputError(f"{self.label}: the {spec.backend} backend has no use for {key!r}. Remove it.")

    @property
    def BILLS(self) -> bool:  # noqa: N802
        return self.traits.bills

    @property
    def LOADS(self) -> bool:  # noqa: N802
        return self.traits.loads_weights

    @classmethod
    def variant(cls, spec: ModelSpec, access: Access) -> "type[Backend]":
        """The class that serves this model, where one backend's name stands for several."""
        return cls

    @abstractmethod
    def resolve(self) -> PlannedModel:
        """Pin and fingerprint the model as it is now, without loading it."""

    @abstractmethod
    def answer(self, planned: PlannedModel, requests: Iterable[Request], meter: Meter | None = None) -> Answers:
        """Yield one reply for each request, as they finish. A failure of one request is a reply with an error.

        An iterator that has run dry may have more after a reply. What the backend does not take, it is given again.
        A backend that sends paid requests passes each attempt through `meter`, which holds the rates and the budget.
        """

    def check_work(self, datasets: Mapping[str, PlannedDataset]) -> list[str]:
        """Raise if the model does not fit these datasets. Returns notices."""
        return []

    def check_ids(self, dataset: str, ids: Iterable[tuple[str | None, int, str]]) -> None:  # noqa: B027
        """Raise if what the model holds for a subset and index is about another sample than the one with this id."""

    def probe(self) -> list[str]:
        """Raise if a model that has never answered does not exist. Costs nothing, and returns notices."""
        return []

    def close(self) -> None:  # noqa: B027
        """Give back what `answer` loaded."""

    def confirm(self, planned: PlannedModel) -> None:
        """Raise unless the model is still exactly the one that was planned."""
        found = self.resolve().ingredients
        changed = [key for key in planned.ingredients | found if planned.ingredients.get(key) != found.get(key)]
        if changed:
            raise ModelError(
                f"{self.label} has changed since plan fingerprinted it ({', '.join(changed)}), at {planned.source}. "
                "Restore it, or plan again to evaluate what is there now: clear the plan task, or start a new run."
            )

    def _identity(self) -> dict[str, object]:
        added = {"add": self.spec.add.model_dump(exclude_none=True)} if self.spec.add else {}
        return {"backend": self.spec.backend, "backend_version": self.VERSION, **added}
