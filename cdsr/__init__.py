"""Learn and do image super-resolution. Public names load on first use, so importing is instant."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .errors import CdsrError as CdsrError
    from .evaluation.scoring import evaluate as evaluate
    from .fastpath.optimize import optimize_for_inference as optimize_for_inference
    from .inference.api import upscale as upscale
    from .inference.degrading import degrade as degrade
    from .inference.estimation import estimate_degradation as estimate_degradation
    from .models.registry import build as build
    from .models.registry import register_architecture as register_architecture
    from .models.weights import load as load
    from .models.weights import save as save
    from .models.wrapping import wrap_model as wrap_model
    from .training.run import train as train

    __version__: str

_MODULE_BY_NAME = {
    "upscale": "inference.api",
    "estimate_degradation": "inference.estimation",
    "degrade": "inference.degrading",
    "load": "models.weights",
    "save": "models.weights",
    "build": "models.registry",
    "register_architecture": "models.registry",
    "wrap_model": "models.wrapping",
    "optimize_for_inference": "fastpath.optimize",
    "train": "training.run",
    "evaluate": "evaluation.scoring",
    "CdsrError": "errors",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version(__name__)
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'cdsr' has no attribute {name!r}")
    return getattr(import_module(f".{_MODULE_BY_NAME[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
