"""Fixtures that run one test on every device that this machine has.

With `--triton-interpreter`, the same tests run the Triton kernels on CPU tensors instead.
"""

import dataclasses
import gc
import os
import runpy
from pathlib import Path

import pytest
import torch

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
STARTUP = Path(__file__).with_name("startup")


def pytest_addoption(parser):
    add = parser.getgroup("rplpo_fast").addoption
    add("--triton-interpreter", action="store_true", help="use with -m interpreted")
    add("--draws", type=int, default=12, help="how many random equations to test")


def pytest_configure(config):
    config.addinivalue_line("markers", "interpreted: also runs in Triton's interpreter")
    runpy.run_path(str(STARTUP / "sitecustomize.py"))
    paths = [os.environ.get("PYTHONPATH"), str(STARTUP)]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    if config.getoption("--triton-interpreter"):
        os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported
        DEVICES[:] = ["cpu"]
        hasten_the_interpreter()


def hasten_the_interpreter():
    """Triton's interpreter tests every integer for overflow, and then drops the answer.

    It also builds its table of NumPy's types anew for each value.
    """
    from triton.runtime import interpreter

    builder, look_up, known = interpreter.interpreter_builder, interpreter._get_np_dtype, {}
    builder.options = dataclasses.replace(builder.options, sanitize_overflow=builder.options.debug)

    def numpy_type(kind):
        name = kind.scalar.name
        return known[name] if name in known else known.setdefault(name, look_up(kind))

    interpreter._get_np_dtype = numpy_type


def pytest_collection_finish():
    gc.freeze()  # what has been imported stays, so no later collection need visit it


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", DEVICES, indirect=True)


@pytest.fixture(autouse=True)
def repeatable():
    """The same random numbers in any order of tests, and one thread for each worker."""
    torch.manual_seed(0)
    torch.set_num_threads(1)


@pytest.fixture
def device(request):
    return torch.device(request.param)


@pytest.fixture
def backend(device, pytestconfig):
    """The fused back end for `device`."""
    interpreted = pytestconfig.getoption("--triton-interpreter")
    return "triton" if interpreted or device.type == "cuda" else "cpp"


@pytest.fixture(params=["fused", "torch"])
def every_backend(request, backend):
    """The fused back end for `device`, and then plain torch."""
    return backend if request.param == "fused" else "torch"
