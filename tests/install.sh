#!/usr/bin/env bash
# From a built wheel and from a git URL, with no extras, away from the checkout.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

"${PYTHON:-python3}" -m venv env
pip="env/bin/python -m pip -q"
$pip install --no-compile -c "$root/constraints.txt" torch
$pip wheel --no-deps "$root"

for source in manifold_steer-*.whl "git+file://$root"; do
  $pip install --no-compile -c "$root/constraints.txt" "$source"
  env/bin/manifold-steer compare --layer 10 --pairs 5 --waypoints 8 | grep "on replay"
  test -s months.html
  env/bin/manifold-steer fit gpt2 weekdays --layer 10
  env/bin/manifold-steer generate gpt2 weekdays.safetensors --prompt "See you on" --to Friday \
    --samples 4 --tokens 2 | grep -E "Friday.*Friday"
  test -f env/lib/*/site-packages/manifold_steer/py.typed
  (env/bin/manifold-steer world 2>&1 || true) | grep -F 'pip install ".[world]"'
  $pip uninstall -y manifold-steer
  rm months.html weekdays.safetensors
done
