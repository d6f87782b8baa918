"""The scripts of tests/cases print "ok" under `feedline run`."""

import pytest

from scripts import CASES, PLAIN, ROUTED, output_of, run, with_mpi


def scripts_of(*kinds):
    return [path for kind in kinds for path in sorted((CASES / kind).glob("*.py"))]


SCRIPTS = scripts_of("works_under_fork", "fails_today", "same_as_python", "library_settings")
SEEDED_BY_BATCH = {
    "augmentations_do_not_depend_on_worker_count",
    "generator_in_an_imported_module_does_not_repeat",
    "generator_on_the_dataset_does_not_repeat",
}


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_it_passes_and_no_worker_is_forked(script):
    options = ["--seeding", "batch"] if script.stem in SEEDED_BY_BATCH else []
    assert output_of(*ROUTED, *options, script).splitlines()[-1] == "ok"


@pytest.mark.parametrize("script", scripts_of("needs_what_a_fork_has"), ids=lambda path: path.stem)
def test_it_passes_though_it_may_need_a_fork(script):
    ran = run(*ROUTED, script)
    assert (ran.status, ran.output.splitlines()[-1:]) == (0, ["ok"]), ran.errors
    assert ("goes on in forked workers" in ran.errors) == bool(ran.starts), ran.errors


@pytest.mark.parametrize(
    "script", scripts_of("own_loader", "in_the_field"), ids=lambda path: path.stem
)
def test_it_passes_with_feedlines_own_loader(script):
    variables = with_mpi() if "mpi4py" in script.stem else {}
    assert output_of(*ROUTED, script, **variables).splitlines()[-1] == "ok"


def test_without_feedline_the_watch_sees_torchs_forks():
    ran = run(*PLAIN, CASES / "works_under_fork/script_without_main_guard_runs_once.py")
    assert (ran.output, sorted(ran.starts)) == ("ok\n", ["forked"] * 2 + ["started"] * 2)
