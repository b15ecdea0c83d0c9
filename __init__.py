"""Score-based posterior sampling for CT. Start with `ctsde.denoise`."""

import importlib
from typing import TYPE_CHECKING, Any

# Names are imported on first use: the command line must start at once, and pytest loads this file
# outside any package when the checkout's directory is not a Python identifier.
if TYPE_CHECKING:
    from .api.calibrations import Calibration, calibrate
    from .api.inputs import load_scan
    from .api.priors import HounsfieldDenoiser, load_prior
    from .api.results import Posterior
    from .api.sampling import denoise, reconstruct
    from .ct_io.volume import Volume
    from .errors import UserError
    from .operators.sinograms import convert_sinogram

__all__ = [
    "Calibration",
    "HounsfieldDenoiser",
    "Posterior",
    "UserError",
    "Volume",
    "calibrate",
    "convert_sinogram",
    "denoise",
    "load_prior",
    "load_scan",
    "reconstruct",
]

_MODULES = {
    "Calibration": "api.calibrations",
    "HounsfieldDenoiser": "api.priors",
    "Posterior": "api.results",
    "UserError": "errors",
    "Volume": "ct_io.volume",
    "calibrate": "api.calibrations",
    "convert_sinogram": "operators.sinograms",
    "denoise": "api.sampling",
    "load_prior": "api.priors",
    "load_scan": "api.inputs",
    "reconstruct": "api.sampling",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)


def __dir__() -> list[str]:
    return __all__
