"""The scripts of tests/cases know nothing of feedline, and print "ok" under `feedline run`."""

import pytest

from scripts import CASES, PLAIN, ROUTED, output_of, run

SCRIPTS = [
    path
    for kind in ("works_under_fork", "fails_today")
    for path in sorted((CASES / kind).glob("*.py"))
]


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_it_passes_and_no_worker_is_forked(script):
    assert output_of(*ROUTED, script).splitlines()[-1] == "ok"


def test_without_feedline_the_watch_sees_torchs_forks():
    ran = run(*PLAIN, CASES / "works_under_fork/script_without_main_guard_runs_once.py")
    assert (ran.output, sorted(ran.starts)) == ("ok\n", ["forked"] * 2 + ["started"] * 2)
