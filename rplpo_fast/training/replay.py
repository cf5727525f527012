"""A training step replayed as a CUDA graph, which spares the host its hundreds of launches."""

import warnings
from collections.abc import Callable

import torch
from torch import Tensor

from rplpo_fast.training.task import Losses

WARM_UP_STEPS = 2  # they compile kernels and allocate the optimiser's state


class Replay:
    """Runs a step eagerly a few times, and then as a graph. Every call is one real step.

    A failed capture leaves CUDA unusable. So the last eager step is a rehearsal, and a step that
    waits for the GPU in it, as a user's network may, stays eager.
    """

    def __init__(self, step: Callable[[Tensor], Losses], device: torch.device) -> None:
        self.step = step
        self.device = device
        self.stream = torch.cuda.Stream(device)
        self.graph: torch.cuda.CUDAGraph | None = None
        self.capturable = False
        self.calls = 0

    def __call__(self, batch: Tensor) -> Losses:
        self.calls += 1
        with torch.cuda.device(self.device):
            if self.calls == WARM_UP_STEPS + 1:
                return self._rehearse(batch)
            if not self.capturable:
                return self._run_eagerly(batch)
            if self.graph is None:
                self.graph = self._capture(batch)
            self.batch.copy_(batch)
            self.graph.replay()
        return self.losses

    def _run_eagerly(self, batch: Tensor) -> Losses:
        self.stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self.stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "This instance was constructed with capturable")
            losses = self.step(batch)
        torch.cuda.current_stream().wait_stream(self.stream)
        return losses

    def _rehearse(self, batch: Tensor) -> Losses:
        mode = torch.cuda.get_sync_debug_mode()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                losses = self._run_eagerly(batch)
            finally:
                torch.cuda.set_sync_debug_mode(mode)
        waits = [found for found in caught if "called a synchronizing" in str(found.message)]
        self.capturable = not waits
        if waits:
            place = f"{waits[0].filename}, line {waits[0].lineno}"
            warnings.warn(f"no CUDA graph: the step waits for the GPU at {place}", stacklevel=1)
        return losses

    def _capture(self, batch: Tensor) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        self.batch = batch.clone()
        try:
            with torch.cuda.graph(graph, stream=self.stream):
                self.losses = self.step(self.batch)
        except RuntimeError as error:
            error.add_note("The step could not be captured: set cuda_graph=False to run eagerly.")
            raise
        return graph
