"""Tensors that a module holds for its user."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor, nn


class Holder(nn.Module):
    """A module whose held tensors follow `.to()`, and still get their gradients after it."""

    def hold(self, name: str, value: Tensor | nn.Module) -> None:
        if hasattr(self, name):
            delattr(self, name)
        if isinstance(value, nn.Module):
            self.add_module(name, value)
        elif isinstance(value, nn.Parameter):
            self.register_parameter(name, value)
        else:
            self.register_buffer(name, value)

    def _apply(self, convert: Callable[[Tensor], Tensor], *arguments: Any, **named: Any) -> Self:  # type: ignore[override]
        """A leaf is converted in place, as a parameter is. A copy would miss its updates."""
        buffers = self.named_buffers(recurse=False)
        leaves = {name: x for name, x in buffers if x.requires_grad and x.is_leaf}
        super()._apply(convert, *arguments, **named)
        for name, leaf in leaves.items():
            with torch.no_grad():
                leaf.data = convert(leaf)
                leaf.grad = None if leaf.grad is None else convert(leaf.grad)
            self.register_buffer(name, leaf)
        return self
