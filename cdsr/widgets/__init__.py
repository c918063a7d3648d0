"""Interactive figures for JupyterLab. Each takes your own image, or offers the samples."""

from .attention import attention_explorer
from .attribution import attribution_explorer
from .compare import before_after
from .layers import stride_explorer
from .priors import diffusion_explorer, prior_explorer
from .signals import haar_explorer, kernel_explorer

__all__ = [
    "attention_explorer",
    "attribution_explorer",
    "before_after",
    "diffusion_explorer",
    "haar_explorer",
    "kernel_explorer",
    "prior_explorer",
    "stride_explorer",
]
