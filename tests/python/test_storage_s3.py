"""S3 against MinIO: listings, credentials, and use in executors."""

import datetime
import json
import logging
import os
import pickle
import traceback

import pytest
import urllib3

import feedline
from feedline._storage import File, Storage, StorageError
from feedline._storage.s3_session import Session
from feedline._trainer.runners import snapshot_jobs
from store_proxy import Proxy, proxy  # noqa: F401
from store_s3 import needs_minio, s3, s3_variables  # noqa: F401
from store_web import one_in, open_web
from test_storage_web import DATA, brisk, found, hub, in_turn, ranged, serving, tls  # noqa: F401

# ruff: noqa: F811


def fill(s3, *names):
    bucket = s3.bucket()
    for name in names:
        s3.client.put_object(Bucket=bucket, Key=name, Body=name.encode())
    return f"s3://{bucket}"


def without_keys(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


def keys_file(path, key, secret, profile="default"):
    path.write_text(f"[{profile}]\naws_access_key_id={key}\naws_secret_access_key={secret}\n")
    return str(path)


def test_any_key_is_listed_and_read(s3, proxy):
    names = sorted(["d/a b", "d/a+b", "d/100%25", "d/why?x=1#y", "d/é/日本", "d/[1]", "d/~&<"])
    bucket, storage = fill(s3, *names, "d/.hidden/a", "d2"), Storage()
    files = storage.find(f"{bucket}/d", bool)
    assert [file.url for file in files] == [f"{bucket}/{name}" for name in names]
    hidden, *others = storage.walk(f"{bucket}/d/")
    assert hidden[0] == ".hidden/a"
    assert others == list(zip([it[2:] for it in names], files, strict=True))
    assert storage.find([file.url for file in files], bool) == files
    assert storage.read_many([(it, 0, it.size) for it in files]) == [it.encode() for it in names]
    assert storage.find(f"{bucket}/*/a?b", bool) == storage.find(f"{bucket}/d/a{{ ,+}}b", bool)
    assert len(storage.find(bucket, lambda name: name != "d2")) == len(names)
    for absent in (f"{bucket}/e", f"{bucket}/*.tar", "s3://no-such-bucket/a"):
        with pytest.raises(FileNotFoundError) as error:
            storage.find(absent, bool)
        assert error.value.filename == absent


def test_a_written_file_is_read_until_it_changes_or_goes(s3, proxy):
    bucket, storage = s3.bucket(), Storage()
    url = f"s3://{bucket}/a b"
    proxy.fault = one_in(3, 1)
    for content in (b"", DATA):
        storage.write(url, content)
        (file,) = storage.stat_many([url])
        assert storage.fetch(file, len(DATA)).result() == content
        assert storage.fetch(url, len(DATA)).result() == content
        storage.check(file)
    storage.write(url, DATA[::-1])
    with pytest.raises(StorageError, match="has changed"):
        storage.read(file, 0, 9)
    s3.client.delete_object(Bucket=bucket, Key="a b")
    assert type(storage.fetch(url, 9).exception()) is FileNotFoundError
    with pytest.raises(StorageError, match="not there any more"):
        storage.fetch(file, len(DATA)).result()


def test_many_named_files_cost_a_listing_whose_pages_are_retried(proxy, tmp_path, monkeypatch):
    (tmp_path / "b").mkdir()
    for number in range(2100):
        (tmp_path / f"b/{number:04}.tar").touch()
    with open_web(tmp_path) as web:
        monkeypatch.setenv("AWS_ENDPOINT_URL", web.endpoint)
        web.fault = in_turn(None, "cut", "503", None, "reset")
        storage = Storage()
        assert len(storage.find("s3://b/{0000..2099}.tar", bool)) == 2100
        assert storage.stat_many([f"s3://b/{n:04}.idx" for n in range(1024)]) == [None] * 1024
        assert len(web.requests) == 9
        web.fault = lambda request: "403" if request.query else None
        assert len(storage.find("s3://b/{0000..0019}.tar", bool)) == 20


def test_dots_in_a_key_are_sent_as_they_are(proxy):
    with serving(lambda request: ranged(request, DATA)) as server:
        found("s3://b/a/../c/./d", {"endpoint_url": server.url})
    assert server.requests[0][0] == "/b/a/../c/./d"


def test_no_credential_is_logged_and_the_programs_own_requests_still_are(
    proxy, monkeypatch, tmp_path, caplog
):
    role = """<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
        <AccessKeyId>key</AccessKeyId><SecretAccessKey>hunter2</SecretAccessKey>
        <SessionToken>hunter2</SessionToken><Expiration>2999-01-01T00:00:00Z</Expiration>
        </Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"""
    without_keys(monkeypatch)
    (tmp_path / "identity").write_text("hunter2")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "identity"))
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/reader")
    caplog.set_level(logging.DEBUG)
    with serving(lambda it: (200, {}, role.encode()) if it.body else ranged(it, DATA)) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", server.url)
        monkeypatch.setenv("https_proxy", server.url)  # So that not even a wrong request leaves.
        found("s3://b/a")
        assert server.requests[-1][1]["X-Amz-Security-Token"] == "hunter2"
        Storage().fetch(f"{server.url}/a?sig=hunter2", len(DATA)).result()
        urllib3.request("GET", f"{server.url}/mine")
    assert ("hunter2" in caplog.text, "/mine" in caplog.text) == (False, True)


def test_amazons_addresses_come_from_botocore(proxy, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    session = Session({"anon": True})
    assert session.bucket("abc") == ("https://abc.s3.eu-west-1.amazonaws.com", "", "eu-west-1")
    moved = session.bucket("a.b.c", "us-west-2")
    assert moved == ("https://s3.us-west-2.amazonaws.com", "/a.b.c", "us-west-2")


def test_a_bucket_in_another_region_is_followed_there(proxy, tls, monkeypatch):
    def answer(request):
        if "/eu-north-1/s3/" not in request.headers["Authorization"]:
            return 301, {"x-amz-bucket-region": "eu-north-1"}, b""
        assert request.headers["x-amz-request-payer"] == "requester"
        return ranged(request, DATA)

    monkeypatch.setenv("AWS_CA_BUNDLE", tls[1])
    with serving(answer, tls[0]) as server:
        storage, file = found("s3://b/a", {"endpoint_url": server.url, "requester_pays": True})
        assert (storage.read(file, 1, 5), len(server.requests)) == (DATA[1:5], 3)


def test_options_and_profiles_give_credentials_and_the_endpoint(s3, proxy, monkeypatch, tmp_path):
    url = fill(s3, "a")
    without_keys(monkeypatch)
    path = keys_file(tmp_path / "keys", s3.key, s3.secret, "mine")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", path)
    client = {"aws_access_key_id": s3.key, "aws_secret_access_key": s3.secret}
    for options in [
        {"key": s3.key, "secret": s3.secret, "endpoint_url": s3.endpoint},
        {"client_kwargs": client | {"endpoint_url": s3.endpoint}},
        {"profile": "mine", "endpoint_url": s3.endpoint, "config_kwargs": {"s3": {}}},
    ]:
        assert (found(url, options)[1].size, proxy.requests) == (1, [])


@needs_minio
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, r"no credentials.*'anon': True"),
        ({"anon": True}, r"denied \(HTTP 403 AccessDenied"),
        ({"key": "feedline-test-key", "secret": "hunter2"}, "SignatureDoesNotMatch"),
        ({"key": "k", "secret": "s", "token": "hunter2\nx"}, "line break"),
        ({"secret": "hunter2"}, "both 'key' and 'secret'"),
        ({"profile": "absent"}, "absent"),
        ({"secrett": "hunter2"}, "'secrett', which is not understood"),
        ({"client_kwargs": {"pw": "hunter2"}}, "'pw', which is not understood"),
        ({"endpoint_url": "me:hunter2@host"}, "endpoint must have the form"),
    ],
)
def test_refusals_come_at_once_and_hold_no_secret(s3, proxy, monkeypatch, caplog, options, message):
    url = fill(s3, "a") + "/a"
    without_keys(monkeypatch)
    caplog.set_level(logging.DEBUG, "feedline")
    storage = Storage(options)
    with pytest.raises(StorageError, match=message) as error:
        storage.find(url, bool)
    assert error.value.__context__ is None
    assert "hunter2" not in "".join(traceback.format_exception(error.value)) + caplog.text
    assert isinstance(storage.fetch(url, 9).exception(), StorageError)
    assert sum(request.status is not None for request in proxy.requests) <= 3


def test_credentials_are_renewed_as_they_expire(proxy, monkeypatch, tmp_path):
    def issue(key):
        ends = datetime.datetime.now(datetime.UTC) + datetime.timedelta(minutes=5)
        fields = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": "s"}
        (tmp_path / "issued").write_text(json.dumps(fields | {"Expiration": ends.isoformat()}))

    (tmp_path / "config").write_text(f"[default]\ncredential_process=cat {tmp_path}/issued\n")
    without_keys(monkeypatch)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    with serving(lambda request: ranged(request, DATA)) as server:
        storage = Storage({"endpoint_url": server.url})
        for key in ("first", "second"):
            issue(key)
            storage.find("s3://b/a", bool)
            assert f"Credential={key}/" in server.requests[-1][1]["Authorization"]


@needs_minio
def test_a_rewritten_file_of_credentials_is_read_again(s3, proxy, monkeypatch, tmp_path):
    url, storage = fill(s3, "a") + "/a", Storage()
    without_keys(monkeypatch)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", keys_file(tmp_path / "keys", "old", "old"))
    assert "InvalidAccessKeyId" in str(storage.fetch(url, 1).exception())
    keys_file(tmp_path / "keys", s3.key, s3.secret)
    assert storage.fetch(url, 1).result() == b"a"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_has_its_own_connections_and_threads(s3, proxy):
    storage, file = found(fill(s3, "abcd"))
    before, ranges = pickle.dumps(storage), [(file, n, n + 1) for n in range(4)] * 10
    assert b"".join(storage.read_many(ranges)) == b"abcd" * 10
    if not (child := os.fork()):
        try:
            os._exit(b"".join(storage.read_many(ranges)) != b"abcd" * 10)
        finally:
            os._exit(2)
    assert b"".join(storage.read_many(ranges)) == b"abcd" * 10
    assert (os.waitpid(child, 0)[1], pickle.dumps(storage)) == (0, before)


class Letters:
    def __init__(self, storage, file):
        self.storage, self.file = storage, file

    def __len__(self):
        return self.file.size

    def __getitem__(self, index):
        return bytes(self.storage.read_many([(self.file, index, index + 1)] * 2)[0])


@pytest.mark.parametrize("scheme", ["s3", "hf"])
def test_a_snapshot_has_no_credential(s3, proxy, hub, monkeypatch, tmp_path, scheme):
    import huggingface_hub.constants

    without_keys(monkeypatch)
    path = keys_file(tmp_path / "keys", s3.key, s3.secret)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", path)
    monkeypatch.delenv("HF_TOKEN")
    (tmp_path / "token").write_text("hf_hunter2")
    monkeypatch.setenv("HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_TOKEN_PATH", str(tmp_path / "token"))
    url = fill(s3, "first    ") if scheme == "s3" else "hf://datasets/me/set/README.md"
    dataset, written, write = Letters(*found(url)), [], snapshot_jobs._write
    assert dataset[0] == b"f"

    def spy(part, file):
        written.extend(map(bytes, part))
        write(part, file)

    monkeypatch.setattr(snapshot_jobs, "_write", spy)
    with feedline.Loader(dataset, None, num_workers=2) as loader:
        assert b"".join(loader) == b"first    "
    snapshot = b"".join(written)
    assert dataset.file.url.encode() in snapshot
    assert (s3.secret.encode() in snapshot, b"hf_" + b"hunter2" in snapshot) == (False, False)


def test_a_pools_worker_finds_its_own_credentials(s3, pool, monkeypatch, tmp_path):
    url = fill(s3, "abc")
    with Proxy(s3.address, host=pool.trainer_host.ip) as proxy:
        theirs = s3_variables(proxy.endpoint)
        for name, value in {**theirs, "AWS_PROFILE": "mine"}.items():
            monkeypatch.setenv(name, value)
        (tmp_path / "config").write_text("[profile mine]\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
        del theirs["AWS_ACCESS_KEY_ID"], theirs["AWS_SECRET_ACCESS_KEY"], theirs["AWS_REGION"]
        theirs["AWS_SHARED_CREDENTIALS_FILE"] = keys_file(tmp_path / "keys", s3.key, s3.secret)
        pool.add_worker(environment=theirs)
        assert b"".join(pool.loader(Letters(*found(url)), None)) == b"abc"


def test_a_worker_without_the_trainers_endpoint_asks_no_other_store(pool, monkeypatch):
    # Its host is a network namespace, and even a wrong request would stay on that one's loopback.
    nowhere = {"https_proxy": "http://127.0.0.1:1", "no_proxy": "", "NO_PROXY": ""}
    pool.add_worker(environment={"AWS_EC2_METADATA_DISABLED": "true", **nowhere})
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    dataset = Letters(Storage({"anon": True}), File("s3://abc/a", 1, ""))
    with pytest.raises(feedline.Error, match=r"AWS_ENDPOINT_URL.*FEEDLINE_FORWARD_ENV"):
        list(pool.loader(dataset, None, on_error="skip"))
