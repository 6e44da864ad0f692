#!/bin/sh
# Prepare a virtual environment and a Redis server, saying what is installed.
# Usage: scripts/setup.sh run|dev     $CONSTRAINTS may name a file of versions for dev.
set -eu
cd "$(dirname "$0")/.."
VENV=${VENV:-.venv}
PYTHON=${PYTHON:-python3}

has() { command -v "$1" >/dev/null 2>&1; }

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

from_conda_forge() {
    for conda in micromamba mamba conda; do
        if has "$conda"; then
            echo "Installing $1 from conda-forge into $2/ with $conda"
            "$conda" create -y -q -p "$PWD/$2" --override-channels -c conda-forge "$1"
            return
        fi
    done
    return 1
}

install_server() {
    from_conda_forge redis-server .tools && return
    if has brew; then
        echo "Installing redis with Homebrew" && brew install redis
    elif has apt-get; then
        echo "Installing redis-server with apt-get"
        as_root apt-get update -qq && as_root apt-get install -y -qq redis-server
    elif has dnf; then
        echo "Installing valkey with dnf" && as_root dnf install -y valkey
    elif has pacman; then
        echo "Installing valkey with pacman" && as_root pacman -S --noconfirm valkey
    elif has apk; then
        echo "Installing redis with apk" && as_root apk add redis
    else
        echo "Put redis-server 7.0+ or valkey-server on PATH, and run this again." >&2
        exit 1
    fi
}

has redis-server || has valkey-server || [ -x .tools/bin/redis-server ] || install_server

# The tests' S3 server. Debian's rclone is too old to be one.
if [ "$1" = dev ] && ! PATH=".tools/s3/bin:$PATH" rclone serve s3 --help 2>&1 | grep -q auth-key; then
    from_conda_forge rclone .tools/s3 ||
        echo "Without rclone 1.65+, the tests that need S3 are skipped." >&2
fi

if [ ! -x "$VENV/bin/python" ]; then
    "$PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11+ is needed: make PYTHON=python3.11")'
    echo "Making the virtual environment $VENV"
    "$PYTHON" -m venv "$VENV"
fi

# The stamp is a copy of what was last installed from.
if ! cmp -s pyproject.toml "$VENV/installed-$1"; then
    "$VENV/bin/python" -m pip install -q uv
    if [ "$1" = dev ]; then
        echo "Installing queuety-async with its extras and test tools into $VENV"
        "$VENV/bin/uv" pip install -q -p "$VENV" -e . -r pyproject.toml --all-extras --group dev \
            ${CONSTRAINTS:+--constraints "$CONSTRAINTS"}
    else
        echo "Installing queuety-async into $VENV"
        "$VENV/bin/uv" pip install -q -p "$VENV" -e .
    fi
    cp pyproject.toml "$VENV/installed-$1"
fi
