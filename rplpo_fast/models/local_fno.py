"""An FNO with convolutions beside it, for the scales that its modes leave out."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from rplpo_fast.models.arguments import check_batch, check_positive, periodic_axes
from rplpo_fast.models.fno import FNO
from rplpo_fast.models.gated import Anomaly, GatedNetwork
from rplpo_fast.models.layers import Convolution, channels_last

BLOCKS = 2


class LocalFNO(nn.Module):
    """The sum of an FNO and of gated convolutions, from (batch, fields, *shape) to the same.

    The FNO carries what is smooth and reaches far. The convolutions reach four cells, and carry
    fronts and the effects of a rough bed. Both read the state's `anomaly`, which may be fitted.

    Args:
        fields: channels, in and out.
        shape: the grid's cells along one to three axes.
        periodic: for all axes, or for each.
        local_width: the convolutions' channels.
        **sizes: the other keywords of `FNO`.

    Examples:
        >>> import torch
        >>> from rplpo_fast.models import LocalFNO
        >>> LocalFNO(3, (32, 24), width=8, modes=6)(torch.randn(8, 3, 32, 24)).shape
        torch.Size([8, 3, 32, 24])
    """

    def __init__(
        self,
        fields: int,
        shape: Sequence[int],
        *,
        periodic: bool | Sequence[bool] = True,
        local_width: int = 16,
        **sizes: Any,
    ) -> None:
        super().__init__()
        check_positive(local_width=local_width)
        periodic = periodic_axes(shape, periodic)
        self.fno = FNO(fields, fields, shape, periodic=periodic, **sizes)
        self.anomaly = Anomaly(fields, shape)
        self.stem = Convolution(fields, local_width, periodic)
        self.network = GatedNetwork(shape, periodic, local_width, BLOCKS)
        self.out = Convolution(local_width, fields, periodic)
        for weight in (*self.out.parameters(), *self.fno.project.parameters()):
            weight.data.zero_()

    def forward(self, x: Tensor) -> Tensor:
        check_batch(x, self.anomaly.mean.shape, "field, *shape")
        x = self.anomaly(x)
        local = self.network(self.stem(channels_last(x)).movedim(1, -1))
        return self.fno(x) + self.out(local.movedim(-1, 1))
