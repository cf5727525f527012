"""The `rplpo-fast` command. Each subcommand is a module with `configure` and `run`."""

import argparse
import importlib
import sys
from collections.abc import Sequence

COMMANDS = {
    "profile": "time the fused loss beside plain PyTorch",
    "info": "say which back ends are live, and why any is not",
    "check": "test whether a file's frames fit an equation",
    "generate": "solve a preset system and store its trajectories",
    "train": "train a model",
    "evaluate": "score a trained model beside the cheap baselines",
    "predict": "forecast and reconstruct from sensor readings",
    "reproduce": "train and score every method in a published table",
}
BAD_INPUT, INTERRUPTED = 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand and return its exit status."""
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="rplpo-fast")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if argv and argv[0] == name:  # only the chosen command pays for its imports
            command = importlib.import_module(f"{__name__}.{name}")
            command.configure(subparser)
    options = parser.parse_args(argv)
    try:
        return command.run(options) or 0
    except (ValueError, OSError, ImportError) as error:
        print(f"rplpo-fast {options.command}: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print(f"rplpo-fast {options.command}: interrupted", file=sys.stderr)
        return INTERRUPTED
