#!/usr/bin/env bash
# Every check that needs a GPU, without a network. docs/gpu.md describes the stages.
#
#   scripts/gpu_checks.sh [STAGE...]
#
# OUT     the folder for summary.txt and results.tar.gz (default: runs/gpu)
# LIMIT   seconds for all the stages together (default: 580 for each)
# PYTHON  the interpreter that has torch (default: python)
# WHEELS  the wheels that it lacks (default: build/wheelhouse, which gpu_wheels.sh fills)
set -uo pipefail

# Those that matter most come first, for a loan that ends early.
STAGES=(build kernels graphs benchmarks spectral boundary flood ensemble tuning training memory
  memcheck racecheck tests large)
STAGE_SECONDS=580

OUT=${OUT:+$(realpath -m "$OUT")} WHEELS=${WHEELS:+$(realpath -m "$WHEELS")}
cd "$(dirname "$0")/.." || exit
export OUT=${OUT:-$PWD/runs/gpu} PYTHON=${PYTHON:-python} WHEELS=${WHEELS:-$PWD/build/wheelhouse}
export RESULTS=$PWD/build/gpu_results
export PYTHONPATH=$PWD:$PWD/build/wheels${PYTHONPATH:+:$PYTHONPATH}

stage_build() {
  if [[ -d $WHEELS ]]; then
    "$PYTHON" -m pip install --no-index --no-deps --upgrade --target build/wheels "$WHEELS"/*.whl
  fi
  "$PYTHON" setup.py egg_info build_ext --inplace
  "$PYTHON" -m rplpo_fast info | tee "$RESULTS/info.txt"
  ! grep -q "not live" "$RESULTS/info.txt" # or later stages would skip what they are for
}

in_parallel() {
  "$PYTHON" -m pytest -q -n auto --maxprocesses 12 "$@"
}

stage_kernels() {
  in_parallel tests/backends -k "cuda and not builds"
}

stage_tests() {
  in_parallel tests -k cuda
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
    -k "cuda and not more_samples and not threads and not builds and not compiles_whole and not graph"
}

stage_memcheck() {
  sanitize memcheck
}

stage_racecheck() {
  sanitize racecheck
}

# Compiling takes longer than timing, so all cores do it first. A failure shows in the second run.
measure() {
  local name=$1
  shift
  in_parallel --benchmark-disable --seconds 0 "$@" >"$RESULTS/$name-compiling.log" || true
  "$PYTHON" -m pytest -q --benchmark-only --benchmark-quiet --store "$RESULTS/$name.json" "$@"
}

# feature NAME TESTS BENCHMARKS SELECTION: nothing is timed unless the tests pass.
feature() {
  # shellcheck disable=SC2086 # TESTS is a list
  in_parallel $2 -k cuda
  measure "$1" "$3" -k "$4"
}

stage_graphs() {
  measure graphs benchmarks/test_cuda_speed.py -k "cuda and not ensemble"
}

stage_benchmarks() {
  measure benchmarks benchmarks/test_{loss_speed,physics_speed,user_speed}.py -k cuda
}

stage_spectral() {
  feature spectral "tests/nn/test_spectral.py tests/nn/test_exponential.py" \
    benchmarks/test_spectral_speed.py cuda
}

stage_boundary() {
  feature boundary "$(echo tests/nn/test_{side_rules,open_edges,walled_flows,time}.py)" \
    benchmarks/test_boundary_speed.py cuda
}

stage_flood() {
  feature flood tests/equations benchmarks/test_shock_speed.py "cuda and not monai"
}

stage_ensemble() {
  feature ensemble tests/methods/test_ensemble.py benchmarks/test_cuda_speed.py "cuda and ensemble"
}

stage_training() {
  measure training benchmarks/test_training_cost.py -k cuda
}

stage_tuning() {
  measure tuning benchmarks/test_triton_tuning.py
}

stage_memory() {
  measure memory benchmarks/test_resources.py -k cuda
  "$PYTHON" -m rplpo_fast profile --device cuda --backend triton --sizes 32 64 128 256 512 1024 \
    --json "$RESULTS/profile.json" --plot "$RESULTS/profile.png"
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

mkdir -p "$OUT" "$RESULTS"
status=0
for stage in "${stages[@]}"; do
  began=$SECONDS
  left=$((${LIMIT:-$((began + STAGE_SECONDS))} - began))
  if ((left < 1)); then
    verdict="was not started" status=1
  else
    timeout -k 5 $((left < STAGE_SECONDS ? left : STAGE_SECONDS)) \
      bash -eo pipefail -c "$(declare -f); stage_$stage" >"$RESULTS/$stage.log" 2>&1
    case $? in
      0) verdict=passed ;;
      124 | 137) verdict="ran out of time" status=1 ;;
      *) verdict=FAILED status=1 ;;
    esac
    tail -n 40 "$RESULTS/$stage.log"
  fi
  echo "$stage: $verdict after $((SECONDS - began)) s" >>"$OUT/summary.txt"
  tar -czf "$OUT/results.tar.gz" -C "$RESULTS" .
done
cat "$OUT/summary.txt"
exit "$status"
