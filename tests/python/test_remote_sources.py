"""Sources on a real S3 server, behind a proxy that counts and fails."""

import contextlib
import logging
import os
import pickle
import re
import threading

import numpy as np
import psutil
import pytest

import feedline
from feedline import decode, sources
from pictures import AUGMENT, epoch
from processes import eventually, helpers
from records import (
    FIELDS,
    IDS,
    KINDS,
    all_samples,
    jpeg,
    open_records,
    run_ranks,
    samples_of,
    stored_bytes,
    write_counts,
    write_records,
)
from shards import index_cache, write_lines, write_tar  # noqa: F401
from store_proxy import Proxy, proxy  # noqa: F401
from store_s3 import s3  # noqa: F401
from store_web import one_in, open_web

# ruff: noqa: F811

COUNTS = [60, 45, 70, 1, 64, 50, 55, 55]
TOTAL = sum(COUNTS)


def fetched(proxy):
    return sum(proxy.body_bytes(it) for it in (".tar", ".parquet", ".jsonl"))


def numbers(samples):
    return sorted(number for number, _ in samples)


@pytest.mark.parametrize("kind", KINDS)
def test_an_epoch_on_4_then_3_then_2_ranks_survives_a_failing_store(tmp_path, s3, proxy, kind):
    folder = write_records(tmp_path / "data", kind, COUNTS)
    unbroken = all_samples(run_ranks(open_records(folder, kind), 1, 16)[0])
    url = s3.upload(folder)
    proxy.fault = one_in(20, seed=1)
    seen, state = [], None
    for ranks, steps, executors in ((4, 5, 0), (3, 4, 2), (2, None, 0)):
        source = open_records(url, kind, shuffle_bytes=150_000)
        batches, state = run_ranks(source, ranks, 8, state, steps, num_workers=executors)
        assert len(set(map(len, batches))) == 1
        seen += all_samples(batches)
    assert sorted(seen) == sorted(unbroken)
    assert numbers(seen) == list(range(TOTAL))
    assert any(request.fault for request in proxy.requests)


@pytest.mark.parametrize("shuffle_bytes", [300_000, 2**29])
@pytest.mark.parametrize("kind", ["tar", "lines"])
def test_all_ranks_and_their_executors_fetch_the_data_once(
    tmp_path, s3, proxy, kind, shuffle_bytes
):
    folder = write_records(tmp_path / "data", kind, COUNTS)
    source = open_records(s3.upload(folder), kind, shuffle_bytes=shuffle_bytes)
    proxy.requests.clear()
    batches, _ = run_ranks(source, 3, 8, num_workers=2, uneven="pad")
    assert set(numbers(all_samples(batches))) == set(range(TOTAL))
    assert 0.9 * stored_bytes(folder) < fetched(proxy) <= stored_bytes(folder)


@pytest.mark.parametrize("kind", ["gzip", "counted", "parquet"])
def test_a_hosts_executors_share_what_cannot_be_read_by_record(tmp_path, s3, proxy, kind):
    folder = write_records(tmp_path / "data", kind, COUNTS)
    source = open_records(s3.upload(folder), kind, shuffle_bytes=300_000)
    proxy.requests.clear()
    assert numbers(all_samples(run_ranks(source, 1, 8, num_workers=3)[0])) == list(range(TOTAL))
    assert fetched(proxy) < 1.1 * stored_bytes(folder)


def test_a_pools_workers_fetch_only_their_records_with_credentials_of_their_own(
    tmp_path, s3, pool, monkeypatch
):
    folder = write_records(tmp_path / "data", "tar", COUNTS)
    url = s3.upload(folder)
    with Proxy(s3.address, host=pool.trainer_host.ip) as proxy:
        variables = s3.variables(proxy.endpoint)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        keys = tmp_path / "keys"
        keys.write_text(f"[default]\naws_access_key_id={s3.key}\naws_secret_access_key={s3.secret}")
        own = {name: it for name, it in variables.items() if "ACCESS_KEY" not in name}
        for _ in range(4):
            pool.add_worker(environment={**own, "AWS_SHARED_CREDENTIALS_FILE": str(keys)})
        source = sources.Tar(url, FIELDS, shuffle_bytes=300_000)
        proxy.requests.clear()
        samples = samples_of(pool.loader(source, 8, shuffle=True, seed=5))
        assert fetched(proxy) < 1.4 * stored_bytes(folder)
    assert samples == all_samples(
        run_ranks(sources.Tar(folder, FIELDS, shuffle_bytes=300_000), 1, 8)[0]
    )
    assert s3.secret.encode() not in pickle.dumps(source)


def test_a_thousand_counted_shards_give_a_first_batch_without_being_read(tmp_path):
    content = write_tar(tmp_path / "one.tar", [{"id": it} for it in range(10)]).read_bytes()
    for number in range(1024):
        (tmp_path / f"{number:03}.tar").write_bytes(content)
    write_counts(tmp_path, [10] * 1024)
    with open_web(tmp_path) as web:
        urls = [f"{web.endpoint}/{number:03}.tar" for number in range(1024)]
        source = sources.Tar(urls, IDS, shuffle_bytes=2**19)
        assert len(source) == 10_240
        assert web.body_bytes(".tar") <= 1024  # A byte of each, which gives its size.
        (batches,), _ = run_ranks(source, 1, 32, steps=1)
        assert len(samples_of(batches)) == 32
        assert web.body_bytes(".tar") < 3 * 2**19 < 0.1 * 1024 * len(content)


def test_a_resumed_run_fetches_nothing_from_before_its_window(tmp_path, s3, proxy):
    folder = write_records(tmp_path / "data", "tar", COUNTS)
    local = sources.Tar(folder, FIELDS, shuffle_bytes=150_000)
    _, state = run_ranks(local, 1, 8, steps=TOTAL // 8 - 1)
    source = sources.Tar(s3.upload(folder), FIELDS, shuffle_bytes=150_000)
    proxy.requests.clear()
    assert len(all_samples(run_ranks(source, 1, 8, state)[0])) == 8
    assert fetched(proxy) < 170_000


@pytest.mark.parametrize("shuffle_bytes", [100_000, 2**29])
@pytest.mark.parametrize("kind", ["tar", "gzip", "parquet"])
def test_a_file_that_changes_is_an_error_whatever_on_error_is(
    tmp_path, s3, proxy, kind, shuffle_bytes
):
    url = s3.upload(folder := write_records(tmp_path / "data", kind, COUNTS))
    source = open_records(url, kind, shuffle_bytes=shuffle_bytes)
    with feedline.Loader(source, 8, shuffle=True, on_error="skip", num_workers=1) as loader:
        assert len(samples_of(loader)) == TOTAL
        path = next(folder.glob("002.*"))
        content = path.read_bytes()
        s3.client.put_object(Bucket=url[5:], Key=path.name, Body=content[:-1] + b"\1")
        with pytest.raises(feedline.Error, match=rf"{re.escape(path.name)}' has changed"):
            list(loader)
        assert loader.stats()["feedline_client_skipped_samples_total"] == 0


def test_two_loaders_of_one_source_do_not_take_each_others_memory(tmp_path):
    folder = write_records(tmp_path / "data", "tar", COUNTS)
    with open_web(folder) as web:
        source = sources.Tar(f"{web.endpoint}/{{000..007}}.tar", IDS, shuffle_bytes=300_000)
        web.requests.clear()
        loaders = [
            feedline.Loader(source, it, shuffle=True, seed=it, num_workers=0) for it in (8, 9)
        ]
        assert len(list(zip(*loaders, strict=False))) == len(loaders[1])
        assert fetched(web) <= 2 * stored_bytes(folder)


def test_data_that_fits_in_the_window_is_fetched_for_one_epoch_only(tmp_path, s3, proxy):
    folder = write_records(tmp_path / "data", "tar", COUNTS)
    source = sources.Tar(s3.upload(folder), FIELDS)
    proxy.requests.clear()
    with feedline.Loader(source, 8, shuffle=True, num_workers=2) as loader:
        assert [len(samples_of(loader)) for _ in range(3)] == [TOTAL] * 3
    assert fetched(proxy) < 1.01 * stored_bytes(folder)


@pytest.mark.parametrize("is_folder", [False, True])
def test_an_outage_is_waited_out_and_fails_no_sample(
    tmp_path, s3, proxy, photos, caplog, is_folder
):
    if is_folder:
        source = sources.ImageFolder(s3.upload(photos), [*AUGMENT, np.array])
    else:
        source = sources.Tar(s3.upload(write_records(tmp_path / "data", "tar", [96])), FIELDS)
    proxy.fault = lambda _: (
        None if any("s3://" in it or "127.0" in it for it in caplog.messages) else "503"
    )
    options = {"on_error": "skip", "sample_timeout": 2, "num_workers": 1}
    with caplog.at_level(logging.WARNING), feedline.Loader(source, 32, **options) as loader:
        assert len(list(loader)) == 3
        stats = loader.stats()
        assert "The limit is" in loader.report()
    assert stats["feedline_client_samples_total"] == 96
    assert stats["feedline_client_sample_errors_total"] == 0
    assert stats["feedline_client_storage_retries_total"] > 0
    assert stats["feedline_worker_executor_deaths_total"] == 0


def test_what_a_closed_loader_fetched_ahead_from_a_dead_store_holds_up_no_other(tmp_path):
    folder = write_records(tmp_path, "tar", [600])
    with open_web(folder) as dying, open_web(folder) as sound:
        first, second = (
            sources.Tar(f"{it.endpoint}/000.tar", IDS, shuffle_bytes=2**20) for it in (dying, sound)
        )
        dying.requests.clear()
        dying.fault = lambda it: None if it.headers["Range"].startswith("bytes=0-") else "503"
        with feedline.Loader(first, 1, num_workers=0) as loader:
            assert next(iter(loader))["id"] == [0]
            eventually(lambda: len({it.headers["Range"] for it in dying.requests}) > 8)
        assert len(samples_of(feedline.Loader(second, 50, num_workers=0))) == 600


@pytest.mark.parametrize("kind", ["tar", "gzip"])
def test_executors_that_die_while_they_fetch_cost_no_record(tmp_path, s3, proxy, kind):
    folder = write_records(tmp_path / "data", kind, COUNTS)
    source = open_records(s3.upload(folder), kind, shuffle_bytes=200_000)
    expected = all_samples(run_ranks(open_records(folder, kind, shuffle_bytes=200_000), 1, 8)[0])
    proxy.latency, batches = 0.02, []
    with feedline.Loader(source, 8, shuffle=True, seed=5, num_workers=2) as loader:
        for step, batch in enumerate(loader):
            batches.append(batch)
            for executor in helpers("exec") if step in (2, 20) else ():
                with contextlib.suppress(psutil.NoSuchProcess):
                    executor.kill()
        eventually(lambda: loader.stats()["feedline_worker_executor_deaths_total"] > 0)
    assert samples_of(batches) == expected


def test_metrics_and_the_report_show_a_slow_store_and_then_the_cache(tmp_path, s3, proxy):
    url = s3.upload(write_records(tmp_path / "data", "tar", COUNTS))
    sources.Tar(url)

    def run():
        source = sources.Tar(url, FIELDS, shuffle_bytes=400_000, cache_dir=tmp_path / "disk")
        proxy.requests.clear()
        with feedline.Loader(source, 8, shuffle=True, num_workers=1) as loader:
            list(loader)
            prefix = "feedline_client_storage_"
            stats = {name.removeprefix(prefix): it for name, it in loader.stats().items()}
            return stats, loader.report()

    proxy.latency = 0.05
    stats, report = run()
    assert stats["bytes_total"] == fetched(proxy) > 0
    assert stats["requests_total"] == len(proxy.requests) >= stats["cache_misses_total"] > 0
    assert "The limit is storage" in report
    stats, _ = run()
    assert (stats["bytes_total"], fetched(proxy), stats["cache_misses_total"]) == (0, 0, 0)
    assert stats["cache_hits_total"] > 0


def test_a_remote_folder_list_and_table_give_a_local_ones_batches(s3, proxy, photos):
    url = s3.upload(photos)
    local, remote = (sources.ImageFolder(it, AUGMENT) for it in (photos, url))
    assert (remote.classes, remote.targets) == (local.classes, local.targets)
    assert remote.samples == [(it.replace(str(photos), url), n) for it, n in local.samples]
    proxy.fault = one_in(20, seed=2)
    expected = epoch(local, shuffle=True)
    assert epoch(remote, shuffle=True, num_workers=2) == expected
    paths, labels = zip(*remote.samples, strict=True)
    mixed = [paths[0], f"file://{local.samples[1][0]}", local.samples[2][0], *paths[3:]]
    assert epoch(sources.ImageList(mixed, labels, AUGMENT), shuffle=True, num_workers=0) == expected
    fields = {"image": decode.Image("path", AUGMENT), "label": decode.Int("label")}
    table = sources.Table({"path": paths, "label": labels}, fields)
    as_pairs = feedline.Loader(table, 8, shuffle=True, num_workers=0)
    assert [(hash(it["image"].tobytes()), it["label"].tolist()) for it in as_pairs] == expected
    with pytest.raises(ValueError, match="give cache_dir"):
        sources.ImageFolder(url, cache_bytes=2**20)


def test_a_remote_folder_is_listed_as_a_local_one_is(tmp_path, s3, proxy):
    names = (
        "b/2.JPG",
        "b/10.jpg",
        "b/a/0.png",
        "b/a.b/0.png",
        "b-c/é ?#.jpg",
        "b/.0.jpg",
        "b/._2.JPG",
    )
    for name in (*names, "b/notes.txt", "__MACOSX/b/._2.JPG", "top.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(jpeg(0))
    url, local = s3.upload(tmp_path), sources.ImageFolder(tmp_path)
    remote = sources.ImageFolder(url + "/")
    assert remote.samples == [(it.replace(str(tmp_path), url), n) for it, n in local.samples]
    assert np.array_equal(remote[-1][0], local[-1][0])
    with pytest.raises(FileNotFoundError, match="has no class folders"):
        sources.ImageFolder(url + "/b-c")


def test_a_missing_or_damaged_url_is_one_bad_sample_and_its_secret_is_not_shown(tmp_path, caplog):
    (tmp_path / "good.jpg").write_bytes(jpeg(0))
    (tmp_path / "bad.jpg").write_bytes(b"<html>")
    with open_web(tmp_path) as web:
        urls = [f"{web.endpoint}/{it}.jpg?signature=hunter2" for it in ("good", "bad", "none")]
        source = sources.ImageList(urls, range(3), AUGMENT)
        with pytest.raises(feedline.SampleError, match=r"sample 2: .*none\.jpg") as error:
            source[2]
        with feedline.Loader(source, 3, on_error="skip", num_workers=1) as loader:
            assert [labels.tolist() for _, labels in loader] == [[0]]
    assert "bad.jpg" in caplog.text
    assert "hunter2" not in f"{caplog.text} {error.value} {error.value.__cause__}"


def test_paths_in_a_remote_file_start_from_its_folder_and_its_options_stay_with_its_host(tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "images" / "a b.jpg").write_bytes(jpeg(0))
    with open_web(tmp_path) as web, open_web(tmp_path) as other:
        rows = [{"image": "images/a b.jpg"}, {"image": f"{other.endpoint}/images/a%20b.jpg"}]
        write_lines(tmp_path / "rows.jsonl", rows)
        options = {"headers": {"Authorization": "Bearer own"}}
        fields = {"image": decode.Image("image")}
        source = sources.JsonLines(f"{web.endpoint}/rows.jsonl", fields, storage_options=options)
        assert np.array_equal(source[0]["image"], source[1]["image"])
    assert {it.headers["Authorization"] for it in web.requests} == {"Bearer own"}
    assert [it.headers["Authorization"] for it in other.requests] == [None]


def test_a_source_that_the_trainer_has_read_serves_its_threads_and_forks(tmp_path, s3, proxy):
    source = sources.Tar(s3.upload(write_records(tmp_path / "data", "gzip", [30, 30])), IDS)
    found = {}

    def read(numbers):
        found.update({number: source[number]["id"] for number in numbers})

    threads = [threading.Thread(target=read, args=(range(it, 30, 3),)) for it in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert found == {number: number for number in range(30)}
    if (child := os.fork()) == 0:
        os._exit(sum(source[number]["id"] != number for number in range(60)))
    assert os.waitpid(child, 0)[1] == 0
