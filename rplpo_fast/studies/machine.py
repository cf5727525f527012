"""The hardware and versions that a measurement belongs to."""

import platform
from importlib.metadata import version

import torch

from rplpo_fast import __version__


def default_device() -> torch.device:
    """The GPU if there is one, and otherwise the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def describe_machine(device: torch.device) -> dict[str, str | int]:
    """What someone needs to know to repeat a measurement made on `device`."""
    description: dict[str, str | int] = {
        "processor": torch.cpu.get_capabilities()["cpu_name"],
        "instructions": torch.backends.cpu.get_cpu_capability(),
        "threads": torch.get_num_threads(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "rplpo_fast": __version__,
    }
    if device.type == "cuda":
        description["gpu"] = torch.cuda.get_device_name(device)
        description["cuda"] = str(torch.version.cuda)
        description["triton"] = version("triton")
    return description
