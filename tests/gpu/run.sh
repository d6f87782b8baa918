#!/usr/bin/env bash
# A bundle's one command. It needs no network; `run --help` lists its options.
set -euo pipefail
bundle=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
python=${PYTHON:-python3}

if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
  echo "$python is not Python 3.11 or later; set PYTHON to one that is, and has torch and JAX." >&2
  exit 2
fi
# Some ways of copying a folder lose these.
[[ -x $bundle/out/real_gpu ]] || chmod -R u+x "$bundle/out" "$bundle/python/feedline/feedline-programs"
PYTHONPATH=$bundle/tests/gpu${PYTHONPATH:+:$PYTHONPATH} exec "$python" -P -m runner "$bundle" "$@"
