"""Python runs this at start-up in a process that inherits feedline.patch().

It may be another Python, of any version and with no feedline.
"""

import importlib
import importlib.util
import os
import sys


def _inherit_patch() -> None:
    if importlib.util.find_spec("feedline") and importlib.util.find_spec("feedline._patch"):
        importlib.import_module("feedline._patch").inherit()
    elif importlib.util.find_spec("torch") or importlib.util.find_spec("keras"):
        sys.stderr.write(
            f"feedline cannot route the loaders of {sys.executable}, where it is not installed; "
            "they will start their own workers\n"
        )


def _run_the_one_this_hides() -> None:
    this = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, this)


sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
try:
    _run_the_one_this_hides()
finally:
    if os.environ.get("FEEDLINE_PATCH"):
        _inherit_patch()
