#!/bin/sh
# Run the tests on each supported server, topology and Python, and on the oldest dependencies.
# Usage: scripts/matrix.sh [LEG...] [-- PYTEST_ARGUMENTS]     With no leg, it runs them all.
set -eu
cd "$(dirname "$0")/.."
LEGS="redis-7.0 redis-8 valkey one-node-cluster three-node-cluster python-3.11 python-3.13 python-3.14 floors"

fail() { echo "$1" >&2 && exit 2; }

# Install a package into the leg's $folder, unless its program is there.
from_conda_forge() {
    folder=$PWD/.tools/$leg
    if [ ! -x "$folder/bin/$1" ]; then
        command -v micromamba >/dev/null || fail "The leg $leg needs micromamba on PATH."
        echo "Installing $1 $2 from conda-forge into .tools/$leg"
        micromamba create -y -q -p "$folder" --override-channels -c conda-forge "$1=$2"
    fi
}

use_python() {
    from_conda_forge python "$1"
    PYTHON=$folder/bin/python
}

# Put a server first on PATH, under the name that the library looks for first.
use_server() {
    from_conda_forge "$1" "$2"
    mkdir -p "$folder/first"
    ln -sf "../bin/$1" "$folder/first/redis-server"
    PATH=$folder/first:$PATH
}

# Pin each dependency to its floor. The test tools have none, so they take the newest that fits.
use_floors() {
    export VENV=.venv-floors
    scripts/setup.sh run
    # Pydantic is optional and in no extra, so the dev group holds its floor.
    grep -o 'pydantic>=[0-9.]*' pyproject.toml |
        "$VENV/bin/uv" pip compile -q -p "$VENV" pyproject.toml - --all-extras \
            --resolution lowest-direct --no-deps --no-annotate --no-header >"$VENV/floors.txt"
    echo "Floors:" $(cat "$VENV/floors.txt")
    export CONSTRAINTS="$VENV/floors.txt"
}

run_leg() {
    case $leg in
    redis-7.0)
        redis-server --version | grep -q 'v=7\.0\.' ||
            fail "The leg $leg needs Redis 7.0 on PATH, such as Debian 12's redis-server."
        ;;
    redis-8) use_server redis-server 8 ;;
    valkey) use_server valkey-server 9 ;;
    floors) use_floors ;;
    *-cluster) export QUEUETY_TEST_TOPOLOGY="$leg" ;;
    python-*)
        export PYTHON="python${leg#python-}" VENV=".venv-${leg#python-}"
        [ -d "$VENV" ] || "$PYTHON" --version 2>/dev/null || use_python "${leg#python-}"
        ;;
    esac
    scripts/setup.sh dev
    PATH=$PATH:$PWD/.tools/bin
    exec "${VENV:-.venv}/bin/pytest" -q -n 4 --dist worksteal "$@"
}

chosen=""
while [ $# -gt 0 ] && [ "$1" != -- ]; do
    case " $LEGS " in
    *" $1 "*) chosen="$chosen $1" ;;
    *) fail "There is no leg '$1'. Choose from: $LEGS" ;;
    esac
    shift
done
[ $# -eq 0 ] || shift

failed=""
for leg in ${chosen:-$LEGS}; do
    echo "== $leg"
    # Inside `||`, the shell would ignore `set -e` in the leg.
    set +e
    (set -e; run_leg "$@")
    [ $? -eq 0 ] || failed="$failed $leg"
    set -e
done
[ -z "$failed" ] || { echo "Failed:$failed" >&2 && exit 1; }
echo "Passed:${chosen:- $LEGS}"
