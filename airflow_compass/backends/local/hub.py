"""A repository on the Hugging Face Hub, pinned by its commit. No weights are fetched."""

import re
from collections.abc import Iterator
from functools import partial
from http import HTTPStatus
from pathlib import Path

from airflow_compass.backends.local.checkpoint import Checkpoint
from airflow_compass.errors import CompassError, InputError, UnavailableError, nearest
from airflow_compass.redaction import redact

_DESCRIPTIONS = [
    "config.json",
    "generation_config.json",
    "adapter_config.json",
    "tokenizer_config.json",
    "chat_template.*",
    "*processor_config.json",
]
_COMMIT = re.compile(r"[0-9a-f]{40}")
_TIMEOUT_SECONDS = 60
_REFUSALS = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN, HTTPStatus.NOT_FOUND)


def hub_checkpoint(what: str, repo: str, revision: str | None, token: str | None) -> Checkpoint:
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils import disable_progress_bars  # type: ignore[attr-defined]

    disable_progress_bars()
    download = partial(snapshot_download, repo, token=token, allow_patterns=_DESCRIPTIONS)
    try:
        commit = _current_commit(repo, revision, token)
        # By the branch's name, so that the cache notes its commit for offline use.
        folder = Path(download(revision=revision))
        if commit and folder.name != commit:
            folder = Path(download(revision=commit))
    except Exception as error:
        raise _explain(what, repo, revision, token, error) from None
    return Checkpoint(repo, folder.name, folder.name, folder)


def _current_commit(repo: str, revision: str | None, token: str | None) -> str | None:
    """What a branch or tag points to now. None where the local cache may say: for a commit, or in offline mode.

    At any error of the Hub, `snapshot_download` would quietly take the commit that it cached last.
    """
    from huggingface_hub import constants, model_info

    if constants.HF_HUB_OFFLINE or _COMMIT.fullmatch(revision or ""):
        return None
    return model_info(repo, revision=revision, token=token, timeout=_TIMEOUT_SECONDS).sha


def _explain(what: str, repo: str, revision: str | None, token: str | None, error: Exception) -> CompassError:
    from huggingface_hub.errors import GatedRepoError, HFValidationError

    causes = list(_chain(error))
    statuses = {getattr(getattr(cause, "response", None), "status_code", None) for cause in causes}
    if any(isinstance(cause, GatedRepoError) for cause in causes):
        return InputError(
            f"{what}: {repo} is gated. Accept its terms on the Hub, and give a token through conn_id or HF_TOKEN."
        )
    if isinstance(error, HFValidationError) or not statuses.isdisjoint(_REFUSALS):
        known = _cached_repos()
        close = None if repo in known else nearest(repo, known or (), cutoff=0.7)
        hint = f"Did you mean {close!r}?" if close else "Check the name; a private one needs conn_id or HF_TOKEN."
        version = f" with the revision {revision!r}" if revision else ""
        return InputError(f"{what}: {repo!r} is neither a folder nor a model on the Hub{version}. {hint}")
    reason = redact(str(error).partition("\n")[0], [token or ""])
    return UnavailableError(
        f"{what}: cannot get {repo} from the Hub. {reason}\n"
        "To use a copy in the local cache, give its commit as the revision, or set HF_HUB_OFFLINE=1."
    )


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _cached_repos() -> list[str]:
    from huggingface_hub.constants import HF_HUB_CACHE

    folders = (snapshots.parent.name for snapshots in Path(HF_HUB_CACHE).glob("models--*/snapshots"))
    return [folder.removeprefix("models--").replace("--", "/") for folder in folders]
