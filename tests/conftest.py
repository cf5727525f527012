"""Fixtures that run one test on every device that this machine has.

With `--triton-interpreter`, the same tests run the Triton kernels on CPU tensors instead.
"""

import os

import pytest
import torch

DEVICES = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]


def pytest_addoption(parser):
    add = parser.getgroup("rplpo_fast").addoption
    add("--triton-interpreter", action="store_true", help="use with -m interpreted")
    add("--draws", type=int, default=12, help="how many random equations to test")


def pytest_configure(config):
    config.addinivalue_line("markers", "interpreted: also runs in Triton's interpreter")
    if config.getoption("--triton-interpreter"):
        os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported
        DEVICES[:] = ["cpu"]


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
