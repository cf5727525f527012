"""A result and its gradients straight from the kernels, without autograd's graph and engine.

On a small grid those take as long as the kernel, and so does checking the arguments. So a call
whose tensors go to the kernel as they are is kept, and repeated while their geometry stays.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from rplpo_fast import runtime
from rplpo_fast.nn.module import EquationModule, Values
from rplpo_fast.pde.series import Series
from rplpo_fast.runtime.call import Call, geometry, prepare
from rplpo_fast.runtime.request import Numbers, Request
from rplpo_fast.torch_internals import untraced

ValueAndGrad = tuple[Tensor, dict[str, Tensor]]
# Given the states, the coefficients and the `run` that `EquationModule._run` takes.
Compute = Callable[[list[Any], Values, Callable[..., Tensor]], Tensor]


class _Kept(NamedTuple):
    signature: list[Any]
    call: Call
    numbers: Numbers
    names: list[str]  # of its tensors
    wanted: list[tuple[str, int]]  # and of those that get a gradient, with their places


_LAST: WeakKeyDictionary[EquationModule, _Kept] = WeakKeyDictionary()


@untraced
def value_and_grad(
    module: EquationModule,
    compute: Compute,
    states: dict[str, Any],
    values: Values,
    settings: Sequence[Any],
    seed: Tensor | None = None,
) -> ValueAndGrad:
    """`settings` are whatever else `compute` depends on."""
    inputs: dict[str, Any] = states | values | module.boundary_values()
    signature = [torch.get_num_threads(), *map(_signature, [*inputs.values(), *settings])]
    last = _LAST.get(module)
    if last and last.signature == signature and runtime.is_direct(last.call.request):
        tensors = [inputs[name] for name in last.names]
        value, gradients = last.call.with_gradients(tensors, last.numbers, seed)
        return value, {name: gradients[i] for name, i in last.wanted}  # type: ignore[misc]
    if clash := states.keys() & values.keys():
        raise ValueError(f"a state's gradient is named {clash.pop()}; rename that coefficient")
    outputs: list[tuple[Tensor, Tensor]] = []  # what the gradients go back from, with their own

    def run(request: Request, tensors: Sequence[Tensor], numbers: Numbers) -> Tensor:
        if not runtime.is_direct(request):
            return runtime.evaluate(request, tensors, numbers)
        call = prepare(request, tensors, tuple([t.requires_grad for t in tensors]))
        value, gradients = call.with_gradients(tensors, numbers, seed)
        pairs = zip(tensors, gradients, strict=True)
        outputs.extend((t, g) for t, g in pairs if t.requires_grad and g is not None)
        given = {id(x): name for name, x in (usable | leaves).items()}
        if None not in signature and all(id(t) in given for t in tensors):
            names = [given[id(t)] for t in tensors]
            as_given = [geometry(inputs[name]) for name in names] == [*map(geometry, tensors)]
            if as_given and len(set(names)) == len(names):
                wanted = [(name, names.index(name)) for name in leaves]
                _LAST[module] = _Kept(signature, call, numbers, names, wanted)
        return value

    with torch.inference_mode(False), torch.enable_grad():
        usable = inputs | {name: _for_autograd(x) for name, x in (states | values).items()}
        leaves = _leaves(usable, states, values)
        own = usable | {name: x for name, x in leaves.items() if isinstance(inputs[name], Tensor)}
        value = compute([own[name] for name in states], {name: own[name] for name in values}, run)
        if value.requires_grad:
            outputs.append((value, torch.ones_like(value) if seed is None else seed))
        return value.detach(), _pulled_back(outputs, leaves)


def _signature(x: Any) -> Any:
    """None for what a kept call cannot take."""
    if isinstance(x, Tensor):
        return geometry(x), x.device, x.requires_grad
    return x if isinstance(x, float | int | str) else None


def _for_autograd(x: Any) -> Any:
    return x.clone() if isinstance(x, Tensor) and x.is_inference() else x


def _leaves(
    inputs: Mapping[str, Any], states: Mapping[str, Any], values: Values
) -> dict[str, Tensor]:
    """What gets a gradient. Arguments are detached, so that none passes through another."""
    tensors = {name: x.values if isinstance(x, Series) else x for name, x in inputs.items()}
    tensors = {name: x for name, x in tensors.items() if isinstance(x, Tensor)}
    wanted = [name for name, x in tensors.items() if x.requires_grad] or [
        name for name, x in tensors.items() if name in states and x.is_floating_point()
    ]
    arguments = {name for name, x in {**states, **values}.items() if isinstance(x, Tensor)}
    return {
        name: tensors[name].detach().requires_grad_() if name in arguments else tensors[name]
        for name in wanted
    }


def _pulled_back(
    outputs: Sequence[tuple[Tensor, Tensor]], leaves: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Autograd is left with whatever lay between a leaf and the kernel, such as a view."""
    direct = {id(t): gradient for t, gradient in outputs}
    if len(outputs) == len(leaves) and all(id(leaf) in direct for leaf in leaves.values()):
        return {name: direct[id(leaf)] for name, leaf in leaves.items()}
    ends, seeds = [t for t, _ in outputs], [gradient for _, gradient in outputs]
    found = torch.autograd.grad(ends, list(leaves.values()), seeds, materialize_grads=True)
    return dict(zip(leaves, found, strict=True))
