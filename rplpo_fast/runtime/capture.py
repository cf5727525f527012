"""Refusing what would wait for the GPU in a CUDA graph. CUDA's own error names no cause, and leaves
the capture broken."""

import torch
from torch import Tensor


def refuse_in_graph(state: Tensor, what: str, remedy: str) -> None:
    """Raise if work on `state` is being captured."""
    if not state.is_cuda or torch.compiler.is_compiling():
        return
    if torch.cuda.is_current_stream_capturing():
        raise RuntimeError(f"{what} waits for the GPU, so a CUDA graph cannot hold it; {remedy}")
