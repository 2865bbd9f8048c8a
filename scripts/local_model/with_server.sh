#!/usr/bin/env bash
# Run a command beside a real llama.cpp server, whose URL is in TURNWIRE_TEST_LLAMA_URL.
# The first run needs micromamba and uv, and caches the server and a 145 MB model.
set -euo pipefail

fail() {
    echo "with_server.sh: $*" >&2
    exit 2
}

[ $# -gt 0 ] || fail "give a command, such as: with_server.sh uv run pytest -m llama"

build=9222
here=$(cd "$(dirname "$0")" && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/turnwire-ci
llama=$cache/llama.cpp-$build
model=$cache/smollm2-135m-instruct-q8.gguf

mkdir -p "$cache"
log=$(mktemp)
unfinished=
server=

clean_up() {
    if [ -n "$server" ]; then
        kill "$server" 2>/dev/null || true
        wait "$server" 2>/dev/null || true
    fi
    rm -rf "$log" ${unfinished:+"$unfinished"}
}
trap clean_up EXIT

# A conda prefix cannot be moved, so a link to it is what marks it as finished.
if [ ! -x "$llama/bin/llama-server" ]; then
    command -v micromamba >/dev/null || fail "installing llama.cpp needs micromamba on PATH."
    unfinished=$(mktemp -d "$llama.XXXXXX")
    micromamba create --yes --quiet --prefix "$unfinished/env" --override-channels \
        --channel conda-forge "llama.cpp=$build=cpu*" >&2
    ln -sfn "$unfinished/env" "$llama"
    unfinished=
fi

if [ ! -f "$model" ]; then
    unfinished=$(mktemp "$model.XXXXXX")
    uv run --quiet --script "$here/to_gguf.py" "$unfinished" >&2
    mv "$unfinished" "$model"
    unfinished=
fi

"$llama/bin/llama-server" --model "$model" --chat-template-file "$here/tools.jinja" \
    --host 127.0.0.1 --port 0 --ctx-size 4096 --parallel 1 --temp 0 --n-predict 128 >"$log" 2>&1 &
server=$!

# The server picks its own port, and logs it.
address=
tries=0
until [ -n "$address" ] && curl --silent --fail --noproxy '*' --max-time 5 "$address/health" >/dev/null; do
    if ! kill -0 "$server" 2>/dev/null || [ $((tries += 1)) -gt 600 ]; then
        cat "$log" >&2
        fail "llama-server did not become healthy. Its log is above."
    fi
    sleep 0.2
    address=$(sed -n 's|.*listening on \(http://127\.0\.0\.1:[0-9]*\).*|\1|p' "$log" | head -n 1)
done

TURNWIRE_TEST_LLAMA_URL=$address/v1 "$@"
