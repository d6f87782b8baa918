"""`./dev test-bare`. It installs and runs the whole suite, so no other command collects it."""

import re

import pytest

from bare import needs_root, open_root, repository


@needs_root
@pytest.mark.timeout(3 * 3600)
def test_the_readmes_two_commands_pass(tmp_path):
    checkout = repository(tmp_path)
    with open_root(checkout) as root:
        assert "The limit is" in root.run(f"cd {checkout}; ./dev demo")
        summary = root.run(f"cd {checkout}; ./dev test 2>&1 | tail -200 | tee /dev/stderr")
    print(summary)
    assert re.search(r"\d{3,} passed", summary)
