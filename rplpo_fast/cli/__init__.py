"""The `rplpo-fast` command: flags in, text out. Until the flags are read, torch is not imported."""

import argparse
import gc
import importlib
import logging
import sys
from collections.abc import Sequence
from typing import Any

from rplpo_fast.cli import commands, flags
from rplpo_fast.data.outputs import stopping_as_on_ctrl_c
from rplpo_fast.methods.settings import SETTINGS
from rplpo_fast.settings import SettingError, Settings, flag
from rplpo_fast.studies.settings import Profile, Reproduce
from rplpo_fast.workflows.settings import Check, Evaluate, Generate, Predict, Train
from rplpo_fast.workflows.simulation_settings import Simulate

BAD_INPUT, INTERRUPTED = 2, 130
OUT_OF_MEMORY = ("can't allocate memory", "out of memory")  # as torch says it, on a CPU and a GPU


class Info(Settings):
    """Say which back ends are live, and why any is not."""


COMMANDS: dict[str, tuple[Any, ...]] = {
    "profile": (Profile,),
    "info": (Info,),
    "check": (Check,),
    "simulate": (Simulate,),
    "generate": (Generate,),
    "train": (Train, *SETTINGS.values()),
    "evaluate": (Evaluate,),
    "predict": (Predict,),
    "reproduce": (Reproduce,),
}


class _Printer(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr if record.levelno > logging.INFO else None)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return its exit status."""
    name, *words = (sys.argv[1:] if argv is None else argv) or [""]
    if name not in COMMANDS:
        _list_commands([name] * bool(name))
    options = flags.parse(name, words, *COMMANDS[name])
    notes, printer = logging.getLogger("rplpo_fast"), _Printer()
    notes.setLevel(logging.INFO)
    notes.addHandler(printer)
    try:
        with stopping_as_on_ctrl_c():
            if argv is None:  # the process is ours
                _import_torch()
            return getattr(commands, name)(**options) or 0
    except KeyboardInterrupt:
        cause, status = "interrupted", INTERRUPTED
    except SettingError as error:
        cause, status = f"{flag(error.args[0])} {error.args[1]}", BAD_INPUT
    except (ValueError, OSError, ImportError) as error:
        cause, status = str(error), BAD_INPUT
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and not any(t in str(error) for t in OUT_OF_MEMORY):
            raise
        cause, status = "out of memory; ask for fewer cells, samples or frames", BAD_INPUT
    finally:
        notes.removeHandler(printer)
    print(f"rplpo-fast {name}: {cause}", file=sys.stderr)
    return status


def _import_torch() -> None:
    """Without collecting garbage among its many lasting objects, which slows every start."""
    gc.disable()
    importlib.import_module("torch")
    gc.freeze()
    gc.enable()


def _list_commands(words: list[str]) -> None:
    """Exit with the list of commands, as help or as an error."""
    parser = argparse.ArgumentParser("rplpo-fast")
    listed = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, (kind, *_) in COMMANDS.items():
        listed.add_parser(name, help=kind.__doc__)
    parser.parse_args(words)
