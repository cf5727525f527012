"""Networks as ordinary torch modules. They know grids by shape alone, and nothing of equations."""

from rplpo_fast.models.fno import FNO
from rplpo_fast.models.local_fno import LocalFNO
from rplpo_fast.models.patches import PatchEncoder
from rplpo_fast.models.transformer import TransformerEncoder
from rplpo_fast.models.unet import UNetEncoder

__all__ = ["FNO", "LocalFNO", "PatchEncoder", "TransformerEncoder", "UNetEncoder"]
