#!/usr/bin/env bash
# Runs the checks for a real GPU from a bundle, with no network. A skipped check fails the run.
set -uo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")" || exit
export LD_LIBRARY_PATH=$PWD/out:$PWD/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
python=${PYTHON:-python3}
PYTHONPATH=$PWD/python:$PWD/python$("$python" -c 'import sysconfig; print(sysconfig.get_python_version())')
export PYTHONPATH
log=$(mktemp)
trap 'rm -f "$log"' EXIT
status=0

out/real_gpu | tee "$log" || status=1
if "$python" -c 'import feedline, PIL, psutil, pytest, torch'; then
  "$python" -m pytest -rs -p no:cacheprovider tests -k real_gpu | tee -a "$log" || status=1
  "$python" step_wait.py || status=1
else
  echo "SKIPPED: the torch checks; set PYTHON to one that has those packages" |
    tee -a "$log"
fi
if grep -q SKIPPED "$log"; then
  echo "Some checks were skipped, so this run does not show that they pass." >&2
  status=1
fi
exit "$status"
