"""Each setting of a store's Connection is honoured, or refused by name."""

import json

import pytest

from airflow_compass import CompassError
from airflow_compass.hooks.stores import store_options

pytestmark = pytest.mark.airflow

GCP = "google_cloud_platform"
CHINA = "account.blob.core.chinacloudapi.cn"


@pytest.fixture
def options_of(monkeypatch):
    def read(conn_type, extra, **fields):
        monkeypatch.setenv("AIRFLOW_CONN_STORE", json.dumps({"conn_type": conn_type, "extra": extra, **fields}))
        [options] = store_options("store").values()
        return options

    return read


@pytest.mark.parametrize(
    ("conn_type", "extra", "fields", "options"),
    [
        ("aws", {"profile_name": "evals", "role_arn": ""}, {}, {"profile": "evals"}),
        ("aws", {"verify": False}, {"login": "id", "password": "s3cret"},
         {"key": "id", "secret": "s3cret", "client_kwargs": {"verify": False}}),
        ("aws", {"config_kwargs": {"signature_version": "unsigned", "retries": {"mode": "standard"}}}, {},
         {"anon": True, "config_kwargs": {"retries": {"mode": "standard"}}}),
        ("aws", {"endpoint_url": "https://a", "service_config": {"s3": {"endpoint_url": "https://b"}}}, {},
         {"endpoint_url": "https://b"}),
        (GCP, {"project": "p", "keyfile_dict": '{"type": "service_account"}', "num_retries": 5, "is_anonymous": False},
         {}, {"project": "p", "token": {"type": "service_account"}}),
        (GCP, {f"extra__{GCP}__keyfile_dict": {"type": "service_account"}}, {}, {"token": {"type": "service_account"}}),
        (GCP, {"is_anonymous": True}, {}, {"token": "anon"}),
        ("wasb", {}, {"login": "account", "password": "k3y="}, {"account_name": "account", "account_key": "k3y="}),
        ("wasb", {"managed_identity_client_id": "id"}, {"login": "account"},
         {"account_name": "account", "managed_identity_client_id": "id", "anon": False}),
        ("wasb", {}, {"host": f"https://{CHINA}/", "password": "k3y="},
         {"account_name": "account", "account_host": CHINA, "account_key": "k3y="}),
        ("wasb", {"sas_token": f"https://{CHINA}/?sv=1&sig=s1gn"}, {},
         {"account_name": "account", "account_host": CHINA, "sas_token": "sv=1&sig=s1gn"}),
        ("adls", {"tenant_id": "t"}, {"host": CHINA.replace("blob", "dfs"), "login": "id", "password": "s3cret"},
         {"account_name": "account", "account_host": CHINA, "tenant_id": "t", "client_id": "id",
          "client_secret": "s3cret"}),
    ],
)  # fmt: skip
def test_a_setting_is_honoured(options_of, conn_type, extra, fields, options):
    assert options_of(conn_type, extra, **fields) == options


@pytest.mark.parametrize(
    ("conn_type", "name"),
    [
        *(("aws", name) for name in ("role_arn", "assume_role_method", "session_kwargs", "profile", "s3_config_file")),
        *((GCP, name) for name in ("impersonation_chain", "credential_config_file", "key_secret_name")),
        *((GCP, name) for name in ("idp_issuer_url", "quota_project_id", "one_that_is_yet_to_come")),
        *(("wasb", name) for name in ("client_secret_auth_config", "proxies")),
    ],
)
def test_any_other_is_refused_by_name(options_of, conn_type, name):
    with pytest.raises(CompassError, match=f"sets {name}, which is not supported"):
        options_of(conn_type, {name: "anything"})


@pytest.mark.parametrize(
    ("conn_type", "extra", "fields", "message"),
    [
        ("aws", {}, {"login": "id"}, "needs both"),
        ("aws", {"service_config": {"s3": {"signer": "S3V4RestSigner"}}}, {}, "service_config.s3.signer"),
        (GCP, {"key_path": "/no/such/key.json"}, {}, "cannot be read"),
        ("wasb", {"tenant_id": "t"}, {"login": "id"}, "needs the client's id and secret"),
    ],
)
def test_half_an_identity_is_not_made_up_from_the_machines(options_of, conn_type, extra, fields, message):
    with pytest.raises(CompassError, match=message):
        options_of(conn_type, extra, **fields)


def test_a_variable_does_not_take_the_place_of_the_connections_key(options_of, monkeypatch):
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_KEY", "the-machines")
    assert options_of("wasb", {}, login="account", password="k3y=")["account_key"] == "k3y="
    with pytest.raises(CompassError, match="would lose to the variable AZURE_STORAGE_ACCOUNT_KEY"):
        options_of("wasb", {"sas_token": "sig=s1gn"}, login="account")
