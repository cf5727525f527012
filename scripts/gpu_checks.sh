#!/usr/bin/env bash
# Every check that needs a GPU, without a network. docs/gpu.md describes the stages.
#
#   scripts/gpu_checks.sh [STAGE...]
#
# OUT     the folder for logs and results (default: runs/gpu)
# PYTHON  the interpreter that has torch (default: python)
# WHEELS  the wheels that it lacks (default: build/wheelhouse, which gpu_wheels.sh fills)
set -uo pipefail

STAGES=(build tests large memcheck racecheck benchmarks tuning memory)
LIMIT_SECONDS=580 # for each stage

OUT=${OUT:+$(realpath -m "$OUT")} WHEELS=${WHEELS:+$(realpath -m "$WHEELS")}
cd "$(dirname "$0")/.." || exit
export OUT=${OUT:-$PWD/runs/gpu} PYTHON=${PYTHON:-python} WHEELS=${WHEELS:-$PWD/build/wheelhouse}
export PYTHONPATH=$PWD:$PWD/build/wheels${PYTHONPATH:+:$PYTHONPATH}

stage_build() {
  if [[ -d $WHEELS ]]; then
    "$PYTHON" -m pip install --no-index --no-deps --upgrade --target build/wheels "$WHEELS"/*.whl
  fi
  "$PYTHON" setup.py egg_info build_ext --inplace
  "$PYTHON" -m rplpo_fast info | tee "$OUT/info.txt"
  ! grep -q "not live" "$OUT/info.txt" # or later stages would skip what they are for
}

in_parallel() {
  "$PYTHON" -m pytest -q -n auto --maxprocesses 12 "$@"
}

stage_tests() {
  in_parallel tests
}

# The tests' grids are small, so this sends them through the other form.
stage_large() {
  RPLPO_FAST_SMALL_GRID_CELLS=0 in_parallel tests -k "cuda and not torch-cuda"
}

# Without torch's caching each tensor is an allocation of its own, whose ends the tool knows.
# But a graph cannot then be captured.
sanitize() {
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool "$1" --error-exitcode 1 \
    --target-processes all --report-api-errors no \
    "$PYTHON" -m pytest -q -n 8 tests/backends/test_triton_values.py tests/backends/test_wall_extension.py \
    -k "cuda and not more_samples and not builds and not compiles_whole and not graph"
}

stage_memcheck() {
  sanitize memcheck
}

stage_racecheck() {
  sanitize racecheck
}

measure() {
  local name=$1
  shift
  "$PYTHON" -m pytest -q --benchmark-only --benchmark-quiet --store "$OUT/$name.json" "$@"
}

stage_benchmarks() {
  measure benchmarks benchmarks -k "cuda and not tuning"
}

stage_tuning() {
  measure tuning benchmarks/test_triton_tuning.py
}

stage_memory() {
  "$PYTHON" -m rplpo_fast profile --device cuda --backend triton --sizes 32 64 128 256 512 1024 \
    --json "$OUT/profile.json" --plot "$OUT/profile.png"
}

stages=("${@:-${STAGES[@]}}")
for stage in "${stages[@]}"; do
  if [[ $(type -t "stage_$stage") != function ]]; then
    echo "there is no stage '$stage'; the stages are: ${STAGES[*]}" >&2
    exit 2
  fi
done
if ! "$PYTHON" -c "import sys, torch; sys.exit(not torch.cuda.is_available())"; then
  echo "$PYTHON has no torch that finds a GPU, so nothing would be checked" >&2
  exit 2
fi

mkdir -p "$OUT"
status=0
for stage in "${stages[@]}"; do
  SECONDS=0
  timeout "$LIMIT_SECONDS" bash -eo pipefail -c "$(declare -f); stage_$stage" >"$OUT/$stage.log" 2>&1
  case $? in
    0) verdict=passed ;;
    124) verdict="ran out of time" status=1 ;;
    *) verdict=FAILED status=1 ;;
  esac
  tail -n 40 "$OUT/$stage.log"
  echo "$stage: $verdict after $SECONDS s" | tee -a "$OUT/summary.txt"
done
exit "$status"
