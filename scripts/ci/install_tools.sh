#!/usr/bin/env bash
# Installs the programs that the gateway's tests run against, unless they are there already, and
# prints the folders to put first on PATH:
#
#     PATH="$(scripts/ci/install_tools.sh):$PATH"
#
# It needs micromamba for Valkey, and npm for Codex.
set -euo pipefail

CODEX_VERSION=0.177.3
tools="${XDG_CACHE_HOME:-$HOME/.cache}/turnwire-ci"
valkey="$tools/valkey"
codex="$tools/codex-$CODEX_VERSION"

need() {
    command -v "$1" >/dev/null || { echo "$1 is needed to install $2. Install it first." >&2; exit 1; }
}

mkdir -p "$tools"
if ! "$valkey/bin/valkey-server" --version >/dev/null 2>&1; then
    need micromamba Valkey
    rm -rf "$valkey"
    micromamba create --yes --quiet --prefix "$valkey" --override-channels --channel conda-forge \
        valkey-server >&2
fi
if ! "$codex/node_modules/.bin/codex" --version >/dev/null 2>&1; then
    need npm Codex
    npm install --prefix "$codex" --no-audit --no-fund "@openai/codex@$CODEX_VERSION" >&2
fi

# Only the server is linked, so that the environment's own openssl and the like stay off PATH.
mkdir -p "$tools/bin"
ln -sf "$valkey/bin/valkey-server" "$tools/bin/valkey-server"
echo "$tools/bin:$codex/node_modules/.bin"
