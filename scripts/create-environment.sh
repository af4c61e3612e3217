#!/bin/sh
# Creates .venv with the Python of .python-version, and installs Longplay and its pins into it.
# $PYTHON optionally names the interpreter. A .venv of another Python version is replaced.
set -eu

checkout=$PWD
required_version=$(cat .python-version)

fail() {
    echo "$1" >&2
    exit 1
}

has_required_version() {
    [ "$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null)" = "$required_version" ]
}

if [ -n "${PYTHON:-}" ] && ! has_required_version "$PYTHON"; then
    fail "PYTHON is $PYTHON, which is not Python $required_version; unset PYTHON and run make again."
fi

# A private uv, because an older one on the PATH may not know this Python or these options.
uv=.uv/bin/uv
mkdir -p .uv
if ! "$uv" --version >/dev/null 2>&1; then
    # Outside the checkout, where pyenv's python3 does not depend on .python-version.
    (cd / && "${PYTHON:-python3}" -m pip install --quiet --upgrade --target "$checkout/.uv" \
        --constraint "$checkout/constraints.txt" uv) ||
        uv=$(command -v uv) ||
        fail "uv could not be installed with ${PYTHON:-python3} -m pip; install pip or uv, and run make again."
fi

if ! has_required_version .venv/bin/python; then
    # uv downloads the interpreter if none is installed. If it finds none, it leaves .venv in place.
    "$uv" venv --quiet --clear --seed --python "${PYTHON:-$required_version}" .venv 2>.uv/venv.log ||
        fail "Python $required_version could not be found or downloaded (see .uv/venv.log); install it from https://www.python.org/downloads/ and run make again."
fi

"$uv" pip install --python .venv --constraint constraints.txt --editable '.[dev]'
