#!/usr/bin/env bash
# Builds in place, tests and benchmarks on a GPU, with no network. docs/gpu.md describes it.
#
#     scripts/check_gpu.sh [FOLDER OF WHEELS]
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python3}
export PYTHONUNBUFFERED=1 SECINFER_CUDA=1

# A backend adds the tests of its own kernels here. They take the `gpu` or the `card` fixture.
kernel_tests=(tests/cuda/test_{kernels,stages,garbling,tables,residues}.py)

failed=()
# Each step has a time limit in seconds, and the later ones run even if it fails.
step() {
  local name=$1 limit=$2 began=$SECONDS
  shift 2
  echo "== $name"
  timeout "$limit" "$@" || failed+=("$name (status $?)")
  echo "== $name took $((SECONDS - began)) s"
}

sanitize() {
  step "$1" 45 compute-sanitizer --tool "$1" --error-exitcode 1 --report-api-errors no --kernel-name kns=secinfer \
    "${pytest[@]}" "${kernel_tests[@]}" -k "card and ($2)"
}

if (($#)); then
  "$python" -m pip install --quiet --no-index --no-deps --upgrade --target build/wheels "$1"/*.whl || exit
  export PYTHONPATH=$PWD/build/wheels${PYTHONPATH:+:$PYTHONPATH}
fi
# Without this, every test below would skip, and pass.
"$python" -c 'import torch; print(torch.cuda.get_device_name(), "with torch", torch.__version__)' || exit
pytest=("$python" -m pytest --quiet -rfE --tb=short)

step build 120 "$python" setup.py --quiet build_ext --inplace
((${#failed[@]})) && exit 1
OMP_NUM_THREADS=2 step tests 100 "${pytest[@]}" -n auto --maxprocesses 8 tests/cuda tests/conformance -k "cuda and not emulated"
# Torch's allocator would hide a stray access inside one of its large blocks.
PYTORCH_NO_CUDA_MEMORY_CACHING=1 sanitize memcheck "not large and not long"
sanitize racecheck "test_convolution or test_keystream"
step benchmark 150 "$python" -m benchmarks.gpu

((${#failed[@]} == 0)) || { printf 'Failed: %s\n' "${failed[@]}"; exit 1; }
echo "All passed in $SECONDS s."
