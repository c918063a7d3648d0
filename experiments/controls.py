"""Plain layers that replace DWA and diffusion, to measure what those two add."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cdsr.layers.diffusion import Diffusion
from cdsr.layers.dwa import DWA


class FreeKernel(nn.Module):
    """A DWA whose two offset kernels have become one free kernel over the same pixels."""

    def __init__(self, dwa: DWA) -> None:
        super().__init__()
        self.stride, self.final = dwa.stride, dwa.final
        self.first = nn.Conv2d(dwa.here.in_channels, dwa.here.out_channels, 3 + dwa.stride)

    def forward(self, x: Tensor) -> Tensor:
        """As DWA, with no subtraction."""
        maps = self.first(F.pad(x, (1, 1 + self.stride) * 2, mode="replicate"))
        return self.final(torch.cat([x, maps.relu()], 1))


class Regressor(Diffusion):
    """The denoiser's own layers, run once on the condition alone: no noise, no chain, no teacher to start from."""

    def forward(self, c: Tensor, z0: Tensor | None = None) -> Tensor:
        """The estimate."""
        return self.mlp(F.pad(c, (self.fixed_noise.shape[2] + 1, 0)))


def use_free_kernel(model: Any) -> None:
    """Replace the DWA of a `dwsr-dwa` by a `FreeKernel`."""
    model.body[0] = FreeKernel(model.body[0])


def use_wide_kernel(model: Any) -> None:
    """Replace the DWA of a `dwsr-dwa` by one 7×7 convolution, which has about as many weights."""
    dwa = model.body[0]
    model.body[0] = nn.Conv2d(dwa.here.in_channels, dwa.final.out_channels, 7, padding=3)


def use_regressor(model: Any) -> None:
    """Estimate a CDFormer's prior with a `Regressor`."""
    prior, options = model.prior_size, model.options
    model.diffusion = Regressor(prior, prior, options["denoiser_width"], options["denoiser_depth"], steps=1)
