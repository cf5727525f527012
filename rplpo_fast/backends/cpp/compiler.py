"""Compiling C++ into the cache. A library appears there whole or not at all."""

import ctypes
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
from functools import cache
from pathlib import Path

from rplpo_fast.atomic import atomic_path
from rplpo_fast.backends.cache import cache_directory
from rplpo_fast.backends.launch import UnavailableError

# No -ffast-math: NaN must survive, and sums must keep their order.
FLAGS = (
    "-std=c++17 -O2 -ffp-contract=fast -fno-math-errno -fno-trapping-math -fopenmp-simd"
    " -fPIC -shared -w"
)
# Measured on Zen 4, GCC's Ice Lake tuning and early scheduling each make kernels 7% faster.
X86_FLAGS = "-march=native -mtune=icelake-server -mprefer-vector-width=512"
GCC_FLAGS = "-fschedule-insns -fsched-pressure"
# These passes slow each compile by a tenth or more, and gain nothing on explicit vectors.
GCC_FLAGS += (
    " -fno-exceptions -fno-tree-pre -fno-code-hoisting -fno-tree-tail-merge -fno-tree-vrp"
    " -fno-tree-bit-ccp -fno-predictive-commoning -fno-tree-loop-distribute-patterns"
)


def find_compiler() -> list[str]:
    """The command in $CXX, or else the system's compiler."""
    named = os.environ.get("CXX")
    candidates = [shlex.split(named)] if named else [["c++"], ["g++"], ["clang++"]]
    for program, *arguments in candidates:
        if path := shutil.which(program):
            return [path, *arguments]
    tried = ", ".join(candidate[0] for candidate in candidates)
    raise UnavailableError(f"no C++ compiler was found (tried {tried}); install one or set $CXX")


def load(source: str) -> ctypes.CDLL:
    extra = shlex.split(os.environ.get("CXXFLAGS", ""))
    tuning = X86_FLAGS if platform.machine() == "x86_64" else "-mcpu=native"
    command = [*find_compiler(), *FLAGS.split(), *tuning.split(), *extra]
    identity = repr((source, command, GCC_FLAGS, os.stat(command[0]).st_mtime, _processor()))
    library = cache_directory() / f"{hashlib.sha256(identity.encode()).hexdigest()[:32]}.so"
    if not _is_intact(library):
        _compile(command, source, library)
    try:
        return ctypes.CDLL(str(library))
    except OSError as error:
        raise UnavailableError(f"a compiled kernel could not be loaded: {error}") from error


def _compile(command: list[str], source: str, library: Path) -> None:
    with atomic_path(library) as draft:
        for optional in (GCC_FLAGS.split(), []):  # other compilers refuse them at once
            arguments = [*command, *optional, "-x", "c++", "-", "-o", str(draft)]
            result = subprocess.run(arguments, input=source, capture_output=True, text=True)
            if not result.returncode:
                break
        else:
            raise UnavailableError(
                f"{command[0]} could not compile a kernel: {result.stderr[:1000]}"
            )
        content = draft.read_bytes()
        draft.write_bytes(content + hashlib.md5(content, usedforsecurity=False).digest())


def _is_intact(library: Path) -> bool:
    """Loading a library that a full disk or a power cut left short would crash the process."""
    content = library.read_bytes() if library.exists() else b""
    return hashlib.md5(content[:-16], usedforsecurity=False).digest() == content[-16:]


@cache
def _processor() -> str:
    """Kernels are tuned to this processor, and one home directory may serve several kinds."""
    info = Path("/proc/cpuinfo")
    if not info.exists():
        return platform.processor()
    with info.open() as lines:
        return next((line for line in lines if line.startswith(("flags", "Features"))), "")
