"""Builds csrc/: with CUDA if there is an nvcc, else for the host, else not at all.

The package gives the same results in all three cases; `rplpo-fast info` says which it has.
"""

import copy
import os
import re
import shutil
import subprocess
from pathlib import Path

from pybind11.setup_helpers import Pybind11Extension
from setuptools import setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError

NVCC_FLAGS = [
    *("-std=c++17", "-O3", "-lineinfo", "-Xcompiler=-fPIC,-fvisibility=hidden"),
    "-gencode=arch=compute_80,code=[sm_80,compute_80]",  # newer GPUs compile the PTX themselves
    "-gencode=arch=compute_90,code=sm_90",
]


def find_nvcc() -> str | None:
    """The program in $NVCC, which may be empty to build without CUDA, or else the one on PATH."""
    return shutil.which(os.environ.get("NVCC", "nvcc"))


def library_directories(nvcc: str) -> list[str]:
    """nvcc may be a wrapper script, so its own location says nothing."""
    command = [nvcc, "--dryrun", "-c", "csrc/walls.cu"]
    plan = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return re.findall(r'"-L([^"]+)"', plan)


class BuildExtension(build_ext):
    def build_extension(self, extension: Pybind11Extension) -> None:
        self.force = True  # nvcc may have come or gone since the last build
        if nvcc := find_nvcc():
            try:
                return super().build_extension(self.with_cuda(extension, nvcc))
            except (subprocess.CalledProcessError, CCompilerError) as error:
                self.warn(f"building {extension.name} without CUDA, because {error}")
        super().build_extension(extension)

    def with_cuda(self, extension: Pybind11Extension, nvcc: str) -> Pybind11Extension:
        kernels = Path(self.build_temp, "walls.o")
        kernels.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run([nvcc, *NVCC_FLAGS, "-c", "csrc/walls.cu", "-o", kernels], check=True)
        extension = copy.deepcopy(extension)
        extension.define_macros.append(("WITH_CUDA", None))
        extension.extra_objects.append(str(kernels))
        extension.library_dirs += library_directories(nvcc)
        # Linked statically and kept private, it imports without a driver and beside any torch.
        extension.libraries += ["cudart_static", "dl", "rt", "pthread"]
        extension.extra_link_args.append("-Wl,--exclude-libs,ALL")
        return extension


walls = Pybind11Extension("rplpo_fast._walls", ["csrc/module.cpp"], cxx_std=17, optional=True)
setup(ext_modules=[walls], cmdclass={"build_ext": BuildExtension})
