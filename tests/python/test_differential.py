"""Random scripts print under `feedline run` just what they print under plain Python."""

import pytest

import grammar

SCENES = 12


@pytest.mark.parametrize("seed", range(2))
def test_a_random_script_gives_the_same_batches(seed, tmp_path):
    plain, routed = grammar.compare(seed, SCENES, tmp_path)
    assert f"scene {SCENES - 1}" in plain
    assert routed == plain
