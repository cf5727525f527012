#!/usr/bin/env bash
# Fetch what a GPU machine without a network is likely to lack, for gpu_checks.sh to unpack there.
#
#   scripts/gpu_wheels.sh [PYTHON_VERSION [PACKAGE...]]
set -euo pipefail
cd "$(dirname "$0")/.."

python3 -m pip download --no-deps --only-binary=:all: --python-version "${1:-3.12}" \
  --platform manylinux_2_28_x86_64 --platform manylinux2014_x86_64 --dest build/wheelhouse \
  platformdirs tyro docstring-parser typeguard netCDF4 cftime "${@:2}"
