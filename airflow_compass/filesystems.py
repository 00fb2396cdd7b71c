"""Opening a URL's file system, with the credentials that this process was given."""

from collections.abc import Mapping
from typing import Any

from airflow_compass.errors import InputError, missing_extra
from airflow_compass.redaction import redact

_STORES = {
    "s3": ("s3fs", ("s3", "s3a")),
    "gcs": ("gcsfs", ("gs", "gcs")),
    "azure": ("adlfs", ("az", "abfs", "abfss")),
}
_STORE_OF = {protocol: store for store, (_, protocols) in _STORES.items() for protocol in protocols}

StoreOptions = Mapping[str, Mapping[str, Any]]
"""fsspec's options for s3, gcs or azure."""

_options: dict[str, Mapping[str, Any]] = {}


def use_store_options(options: StoreOptions) -> None:
    """Set the credentials for each URL that this process opens: the work dir, the cache, datasets and checkpoints.

    A store without options uses the environment's credentials.
    """
    _options.clear()
    _options.update(options)


def open_filesystem(url: str) -> tuple[Any, str]:
    """Return a URL's fsspec file system, and the path within it."""
    import fsspec

    store = _STORE_OF.get(url.partition("://")[0])
    # Other processes write there too, so a remembered listing would be a wrong one.
    options = {**_options.get(store, {}), "use_listings_cache": False} if store else {}
    try:
        fs, path = fsspec.core.url_to_fs(url, **options)
    except (ImportError, ValueError) as error:
        if isinstance(error, ImportError) and store:
            raise missing_extra(url, _STORES[store][0], store) from None
        raise InputError(redact(f"Cannot open {url}: {error}")) from None
    return fs, path.rstrip("/")
