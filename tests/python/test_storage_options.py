"""One source's storage_options, when its URLs are of several kinds of store."""

import pytest

from feedline._storage import Storage, StorageError
from store_s3 import s3_variables
from test_storage_web import brisk, ranged, serving  # noqa: F401

KEYS = {"key": "of-s3", "secret": "secret-of-s3"}
URLS = {"s3": "s3://b/a", "gs": "gs://b/a", "hf": "hf://datasets/me/set/a"}


@pytest.fixture
def server(monkeypatch):
    """It stands for every kind of store."""
    with serving(lambda request: ranged(request, b'{"sha": "1"}')) as server:
        ends = dict.fromkeys(["HF_ENDPOINT", "STORAGE_EMULATOR_HOST"], server.url)
        for name, value in (s3_variables(server.url) | ends).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        monkeypatch.setenv("HF_TOKEN", "hf_ambient")
        yield server


def sent(server, storage, kind):
    server.requests.clear()
    storage.fetch(URLS.get(kind, f"{server.url}/a"), 99).result()
    return "".join(f"{path} {headers}" for path, headers in server.requests)


@pytest.mark.parametrize(
    ("options", "kinds"),
    [
        (KEYS | {"token": "token-of-s3", "Authorization": "of-web"}, "web s3"),
        (KEYS | {"token": "hf_of-hf", "headers": {"X-Key": "of-web"}}, "s3 hf web gs"),
        (KEYS | {"token": "ya29.of-gs", "project": "of-gs"}, "s3 hf gs web"),
        (
            KEYS | {"client_kwargs": {"aws_session_token": "of-s3", "headers": {"A": "of-web"}}},
            "web gs hf s3",
        ),
    ],
)
def test_each_store_gets_its_own_options_and_no_others(server, options, kinds):
    storage = Storage(options)
    for kind in kinds.split():
        text = sent(server, storage, kind)
        received = [it for it in ("s3", "gs", "hf", "web") if f"of-{it}" in text]
        assert received == ([kind] if f"of-{kind}" in str(options) else [])


@pytest.mark.parametrize(
    ("options", "kinds", "message"),
    [
        (KEYS | {"token": "x"}, "hf", "'token'.*hf:// or s3://.*aws_session_token"),
        (KEYS | {"token": "x"}, "gs", "'token'.*gs:// or s3://"),
        (KEYS | {"token": "x", "endpoint": "http://127.0.0.1:1"}, "s3", "'token'.*hf:// or s3://"),
        (KEYS | {"endpoint_url": "http://127.0.0.1:1"}, "gs", "'endpoint_url'.*gs:// or s3://"),
        ({"endpoint": "http://127.0.0.1:1"}, "s3 gs", "takes 'endpoint_url'"),
        ({"secrett": "x"}, "s3 gs hf web", "'secrett', which is not understood"),
    ],
)
def test_an_ambiguous_or_unknown_option_is_an_error_and_is_not_sent(
    server, options, kinds, message
):
    for kind in kinds.split():
        with pytest.raises(StorageError, match=message):
            sent(server, Storage(options), kind)
        assert server.requests == []


def test_one_endpoint_does_not_serve_two_kinds_of_store(server):
    storage = Storage({"endpoint_url": server.url})
    sent(server, storage, "s3")
    with pytest.raises(StorageError, match="'endpoint_url'"):
        sent(server, storage, "gs")
