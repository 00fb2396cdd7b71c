"""The settings of PAI-DLC jobs, under the names of OpenCompass's `aliyun_cfg`, and the account that submits them."""

import json
import os
import runpy
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import yaml
from pydantic import Field, field_validator, model_validator

from airflow_compass.errors import InputError, no_such_file
from airflow_compass.redaction import redact
from airflow_compass.spec.base import Section, Text, Texts

_DEFAULT_CONFIG = "~/.dlc/config"


class DlcSettings(Section):
    """The keys of `aliyun_cfg`. docs/clusters.md explains each."""

    workspace_id: Text
    worker_image: Text
    resource_id: str | None = None
    data_sources: Texts = Field(default_factory=list)
    region: str | None = None
    endpoint: str | None = None
    dlc_config_path: str | None = None
    dlc_job_cmd: str | None = None
    """Accepted and ignored. It chooses a syntax of the `dlc` program, and we call the API directly."""
    priority: int = Field(1, ge=1, le=9)
    preemptible: bool = False
    worker_cpu: int = Field(12, ge=1)
    worker_memory: int = Field(192, ge=1)
    dlc_sleep_time: float = Field(10, gt=0)
    python_env_path: str | None = None
    bashrc_path: str | None = None
    conda_env_name: str | None = None
    huggingface_cache: str | None = None
    torch_cache: str | None = None
    hf_offline: bool = True
    hf_endpoint: str | None = None
    http_proxy: str | None = Field(None, repr=False)
    extra_envs: Texts = Field(default_factory=list, repr=False)
    pre_cmd: str | None = None

    @field_validator("extra_envs")
    @classmethod
    def _require_assignments(cls, assignments: list[str]) -> list[str]:
        for number, text in enumerate(assignments, 1):
            if "=" not in text or not text.partition("=")[0].isidentifier():
                raise ValueError(f"item {number} must have the form NAME=value")
        return assignments

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.conda_env_name and not self.bashrc_path:
            raise ValueError("conda_env_name needs bashrc_path, the file that sets conda up")
        if self.pre_cmd and redact(self.pre_cmd) != self.pre_cmd:
            raise ValueError("pre_cmd holds a key or password, which the job's record would show. Use extra_envs")
        return self


@dataclass(frozen=True)
class Account:
    """The access key that submits jobs, and where its `dlc` program would send them."""

    access_id: str = field(repr=False)
    access_key: str = field(repr=False)
    security_token: str | None = field(default=None, repr=False)
    region: str | None = None
    endpoint: str | None = None
    protocol: str | None = None


def read_settings(path: str | os.PathLike[str]) -> Mapping[str, Any]:
    """Read a file of settings in Python, JSON or YAML. The usual name, `.aliyun.cfg`, does not say which it is."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise no_such_file("The DLC settings", file)
    try:
        data = _parse_as_data(file)
        if data is None:
            data = _run_as_python(file)
    except Exception as error:
        # The error's own text would quote the file, which may hold a key.
        line = _line_number(error)
        place = f"{file}, line {line}" if line else file
        raise InputError(f"{place}: cannot be read as Python, JSON or YAML ({type(error).__name__}).") from None
    settings: Mapping[str, Any] = data.get("aliyun_cfg", data)
    return settings


def find_account(settings: DlcSettings) -> Account:
    """Return the account in the `dlc` program's own file, or else the one in Alibaba Cloud's usual variables."""
    file = Path(settings.dlc_config_path or _DEFAULT_CONFIG).expanduser()
    if settings.dlc_config_path and not file.is_file():
        raise no_such_file("dlc_config_path", file)
    try:
        user = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("user", {}) if file.is_file() else {}
    except ValueError as error:
        raise InputError(f"{file} is not the TOML that `dlc config` writes: {error}") from None
    access_id, access_key, token = user.get("access_id"), user.get("access_key"), user.get("security_token")
    if not (access_id and access_key):
        access_id = os.environ.get("ALIBABA_CLOUD_ACCESS_KEY_ID")
        access_key = os.environ.get("ALIBABA_CLOUD_ACCESS_KEY_SECRET")
        token = os.environ.get("ALIBABA_CLOUD_SECURITY_TOKEN")
    if not (access_id and access_key):
        raise InputError(
            f"DLC needs an access key, and {file} has none. Run `dlc config`, "
            "or set ALIBABA_CLOUD_ACCESS_KEY_ID and ALIBABA_CLOUD_ACCESS_KEY_SECRET."
        )
    return Account(
        access_id,
        access_key,
        security_token=token or None,
        region=user.get("region") or os.environ.get("ALIBABA_CLOUD_REGION_ID"),
        endpoint=user.get("endpoint"),
        protocol=user.get("protocol"),
    )


def _parse_as_data(file: Path) -> dict[str, Any] | None:
    """Parse a file as JSON or YAML. Return None if it must be Python."""
    if file.suffix == ".py":
        return None
    text = file.read_text(encoding="utf-8-sig")
    try:
        data = json.loads(text) if text.lstrip().startswith("{") else yaml.safe_load(text)
    except yaml.YAMLError:
        if file.suffix in (".yaml", ".yml"):
            raise
        return None
    # YAML takes Python's `a = {"b": 1}` for a mapping whose key holds the equals sign.
    if not isinstance(data, dict) or any("=" in str(key) for key in data):
        return None
    return data


def _run_as_python(file: Path) -> dict[str, Any]:
    """Return the file's public variables that hold data, which leaves out its imports and functions."""
    return {
        name: value
        for name, value in runpy.run_path(str(file)).items()
        if not name.startswith("_") and isinstance(value, str | int | float | list | tuple | dict | None)
    }


def _line_number(error: Exception) -> int | None:
    if isinstance(error, yaml.MarkedYAMLError) and error.problem_mark:
        return error.problem_mark.line + 1
    return getattr(error, "lineno", None)
