#!/usr/bin/env bash
# Runs the remote tests, or the command given, beside a real NDIF server. Both live in a network
# namespace that has only loopback, so neither can reach the public service or be reached.
# Needs .venv, redis-server, iproute2 and about 8 GB of memory.
set -euo pipefail
cd "$(dirname "$0")/../.."
here=$PWD/tests/remote venv=$PWD/.venv-ndif
export HF_HOME=${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface}

if [[ ${1:-} != --inside ]]; then
    if ! cmp -s "$here/requirements.txt" "$venv/requirements.txt"; then
        .venv/bin/python -m venv "$venv"
        "$venv/bin/pip" install -q torch==2.13.0
        "$venv/bin/pip" install -q -r "$here/requirements.txt"
        "$venv/bin/pip" install -q --no-deps --ignore-requires-python ndif==0.1.2
        # The sandbox drops most variables, and would wait for the Hub on every request.
        site=$("$venv/bin/python" -c 'import site; print(site.getsitepackages()[0])')
        echo 'import os; os.environ["HF_HUB_OFFLINE"] = "1"' >"$site/offline.pth"
        cp "$here/requirements.txt" "$venv/"
    fi
    .venv/bin/python -c 'from transformers import pipeline; pipeline("text-generation", "gpt2")'
    exec unshare --map-root-user --net bash "$here/run.sh" --inside "$@"
fi
shift
if [[ $(ip -o address | grep -vc ' lo ') != 0 ]]; then
    echo "This must run with loopback alone." >&2
    exit 1
fi
ip link set lo up

export NDIF_HOST=http://127.0.0.1:8001 HF_HUB_OFFLINE=1 OMP_NUM_THREADS=${OMP_NUM_THREADS:-1}
unset NDIF_API_KEY http_proxy https_proxy all_proxy HTTP_PROXY HTTPS_PROXY ALL_PROXY
scratch=$(mktemp -d /tmp/ndif.XXXXXX) # short, since Ray keeps sockets there
(cd "$scratch" && PATH=$venv/bin:$PATH PYTHONPATH=$here exec setsid bash "$here/serve.sh") \
    >"$scratch/log" 2>&1 &
server=$!
disown

stop() {
    local status=$?
    kill -9 -- "-$server" 2>/dev/null || true # Ray outlives a gentler signal
    [[ $status == 0 ]] || tail -n 30 "$scratch/log" | cut -c 1-300 >&2
    rm -rf "$scratch"
}
trap stop EXIT
trap 'exit 130' INT TERM

probe='import sys, urllib.request; urllib.request.urlopen(sys.argv[1], timeout=5)'
until .venv/bin/python -S -c "$probe" "$NDIF_HOST/connected" 2>/dev/null; do
    ((SECONDS < 400)) && kill -0 "$server" || { echo "The server did not start." >&2; exit 1; }
    sleep 1
done
echo "The server took $SECONDS s to start."

(($#)) || set -- .venv/bin/python -m pytest -m remote tests/remote
"$@"
