"""A cloud provider's Connection as the options of its file system.

The providers' own hooks build live sessions, which a pod or a cluster's job cannot be handed. So the settings are
translated here. Any that is not is refused: without it, the store would be opened under the machine's own identity.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from airflow.sdk.log import mask_secret

from airflow_compass.errors import InputError
from airflow_compass.filesystems import StoreOptions
from airflow_compass.hooks.connections import read_connection

_SECRET_OPTIONS = ("secret", "token", "account_key", "sas_token", "connection_string", "client_secret")
_AZURE_IDENTITIES = ("managed_identity_client_id", "workload_identity_client_id", "workload_identity_tenant_id")
# In the order in which adlfs prefers them. It fills each of the first three from the environment.
_AZURE_CREDENTIALS = ("connection_string", "account_key", "sas_token", "client_secret", *_AZURE_IDENTITIES)


class _Extra:
    """A Connection's extra, from which each key is taken as it is translated."""

    def __init__(self, connection: Any) -> None:
        self._conn_id = connection.conn_id
        prefix = f"extra__{connection.conn_type}__"
        # Airflow's forms save their empty fields too.
        self._left = {
            key.removeprefix(prefix): value
            for key, value in connection.extra_dejson.items()
            if value or (key == "verify" and value is False)
        }

    def take(self, key: str) -> Any:
        return self._left.pop(key, None)

    def error(self, problem: str) -> InputError:
        return InputError(f"The store's Connection {self._conn_id!r} {problem}")

    def unsupported(self, names: list[str]) -> InputError:
        return self.error(
            f"sets {', '.join(names)}, which is not supported. Use a Connection with a key, or give the identity to "
            "the workers' and pods' service accounts and leave store_conn_id out."
        )

    def finish(self) -> None:
        if self._left:
            raise self.unsupported(list(self._left))


def store_options(conn_id: str | None) -> StoreOptions:
    if not conn_id:
        return {}
    connection = read_connection(conn_id)
    if connection.conn_type not in _READERS:
        raise InputError(
            f"The store's Connection {conn_id!r} has the type {connection.conn_type!r}. "
            f"Use one of {', '.join(_READERS)}."
        )
    store, read = _READERS[connection.conn_type]
    extra = _Extra(connection)
    options = {key: value for key, value in read(connection, extra).items() if value not in (None, "", {})}
    extra.finish()
    for key in _SECRET_OPTIONS:
        if key in options:
            mask_secret(options[key])
    return {store: options}


def _s3(connection: Any, extra: _Extra) -> dict[str, Any]:
    key, secret = extra.take("aws_access_key_id"), extra.take("aws_secret_access_key")
    key, secret, token = connection.login or key, connection.password or secret, extra.take("aws_session_token")
    if (key or secret or token) and not (key and secret):
        raise extra.error("needs both an access key's id and its secret, as its login and password.")
    # Only Airflow's Test button and other services read these.
    extra.take("test_endpoint_url")
    service = dict((extra.take("service_config") or {}).get("s3", {}))
    endpoint = service.pop("endpoint_url", extra.take("endpoint_url"))
    service.pop("bucket_name", None)
    if service:
        raise extra.unsupported([f"service_config.s3.{name}" for name in service])
    config = dict(extra.take("config_kwargs") or {})
    unsigned = config.get("signature_version") == "unsigned"
    if unsigned:
        del config["signature_version"]
    return {
        "key": key,
        "secret": secret,
        "token": token,
        "profile": extra.take("profile_name"),
        "anon": unsigned or None,
        "endpoint_url": endpoint,
        "config_kwargs": config,
        "client_kwargs": {name: value for name in ("region_name", "verify") if (value := extra.take(name)) is not None},
    }


def _gcs(connection: Any, extra: _Extra) -> dict[str, Any]:
    # Neither decides who is asking.
    extra.take("num_retries")
    extra.take("scope")
    keyfile, key_path = extra.take("keyfile_dict"), extra.take("key_path")
    try:
        if key_path and not keyfile:
            # Read here, since a pod does not have the file.
            keyfile = Path(key_path).read_text(encoding="utf-8")
        token = json.loads(keyfile) if isinstance(keyfile, str) else keyfile
    except OSError as error:
        raise extra.error(f"has the key_path {key_path}, which cannot be read: {error.strerror}.") from None
    except ValueError:
        raise extra.error("has a key file that is not JSON. Give the whole file of a service account.") from None
    return {"project": extra.take("project"), "token": "anon" if extra.take("is_anonymous") else token}


def _azure(connection: Any, extra: _Extra) -> dict[str, Any]:
    options = {key: extra.take(key) for key in ("connection_string", "sas_token", "tenant_id", *_AZURE_IDENTITIES)}
    host = extra.take("account_host") or connection.host or ""
    if (options["sas_token"] or "").startswith("https://"):
        url = urlsplit(options["sas_token"])
        host, options["sas_token"] = url.netloc, url.query
    if host.startswith("http://") and not options["connection_string"]:
        raise extra.error("has a host without TLS, which only a connection_string can name.")
    host = host.removeprefix("https://").rstrip("/").replace(".dfs.", ".blob.")
    name, keys = extra.take("account_name"), [extra.take("shared_access_key"), extra.take("account_key")]
    if options["tenant_id"]:
        if not (connection.login and connection.password):
            raise extra.error("has a tenant_id, so it needs the client's id and secret as its login and password.")
        options |= {"client_id": connection.login, "client_secret": connection.password}
    else:
        name = name or connection.login
        options["account_key"] = next(filter(None, (connection.password, *keys)), None)
    if "." in host and not host.endswith(".blob.core.windows.net"):
        options["account_host"] = host
    if extra.take("anon"):
        options["anon"] = True
    elif any(options[key] for key in _AZURE_IDENTITIES):
        options["anon"] = False
    _require_no_stronger_variable(options, extra)
    return options | {"account_name": name or host.partition(".")[0]}


def _require_no_stronger_variable(options: Mapping[str, Any], extra: _Extra) -> None:
    given = next((key for key in _AZURE_CREDENTIALS if options.get(key)), None)
    for key in _AZURE_CREDENTIALS[:3] if given else ():
        if key == given:
            return
        if os.environ.get(variable := f"AZURE_STORAGE_{key.upper()}"):
            raise extra.error(f"would lose to the variable {variable}. Unset that, or leave store_conn_id out.")


_READERS = {
    "aws": ("s3", _s3),
    "google_cloud_platform": ("gcs", _gcs),
    "wasb": ("azure", _azure),
    "adls": ("azure", _azure),
}
