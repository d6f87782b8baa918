import os

import pytest


@pytest.fixture(autouse=True)
def _no_settings(monkeypatch):
    """A developer's own pool or cluster must not be reached."""
    for name in list(os.environ):
        if name.startswith(("FEEDLINE_", "HELM_", "KUBE")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("KUBECONFIG", os.devnull)
