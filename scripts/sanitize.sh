#!/usr/bin/env bash
# Builds the CPU kernels with AddressSanitizer and UBSan, in a copy of the checkout, and tests them there.
set -euo pipefail
cd "$(dirname "$0")/.."

copy=$PWD/build/sanitize
mkdir -p "$copy"
rm -rf "${copy:?}"/{benchmarks,csrc,secinfer,tests}
# The files keep their times, so only what has changed is compiled again.
tar -c --exclude '*.so' benchmarks csrc secinfer tests pyproject.toml README.md setup.py | tar -x -C "$copy"
cd "$copy"
SECINFER_SANITIZE=1 SECINFER_CUDA=0 python setup.py --quiet build_ext --inplace

# Python is not built with the sanitizers, so their library must be loaded first, and it would report
# Python's leaks. It finds the real `__cxa_throw` only if the C++ library is loaded with it.
libraries="$("${CXX:-c++}" -print-file-name=libasan.so) $("${CXX:-c++}" -print-file-name=libstdc++.so)"
tests=(
  tests/{ops,crypto} tests/garbled/test_gates.py tests/residues/test_{gates,labels}.py tests/tabula/test_kernels.py
  tests/conformance/test_conformance.py::test_{simulator_equals_unbounded_integers,awkward_sizes}
  tests/conformance/test_tabula.py::test_some_samples_leave_their_range
  # Large garbled circuits take minutes here, and freed memory is held back, which one test takes for a leak.
  -k "not (Garbled and awkward_sizes and not -33-) and not keeps_no_tensor_alive"
)
# A report goes to standard error as the process dies, so pytest must leave that descriptor alone.
export ASAN_OPTIONS=detect_leaks=0 UBSAN_OPTIONS=print_stacktrace=1 OMP_WAIT_POLICY=PASSIVE
LD_PRELOAD=$libraries PYTHONPATH=$copy${PYTHONPATH:+:$PYTHONPATH} \
  python -m pytest --capture=sys -n auto --maxprocesses 4 --dist worksteal "${@:-${tests[@]}}"
