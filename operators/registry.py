"""The registry of operators: it drives validation, help, defaults and dispatch.

Functions are named as `module:attribute`, so that reading the registry does not import JAX.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

DEFAULT_PHOTONS = 1e5
MEASURED_SINOGRAM_SETTINGS = ("convention", "sinogram_scale", "check_data")
"""The keys of `config.measurement` that a simulation of `radon` does not read."""
_BUILDERS = "ctsde.operators.builders"


@dataclass(frozen=True)
class OperatorEntry:
    """One value of `measurement.operator`.

    Attributes:
        function: Maps an image shape and the measurement's fields to the `LinearOperator`.
        summary: One line for `--help`.
        settings: The keys of `config.measurement` that the operator reads.
        derive_function: Computes fields from those settings. Without it, each setting is a field.
        file_flag: The flag that supplies the array field of the same name.
        implied_by: The field whose presence in a measurement file selects this operator.
        default_noise: The noise of a simulation. Its keys are the ones that may state the noise.
        has_image_data: Whether its data are images in HU, so that a scan can hold them.
        has_svd: Whether it provides a singular value decomposition.
    """

    function: str
    summary: str
    settings: tuple[str, ...] = ()
    derive_function: str = ""
    file_flag: str = ""
    implied_by: str = ""
    default_noise: Mapping[str, float | None] = field(default_factory=lambda: {"noise_hu": 10.0})
    has_image_data: bool = False
    has_svd: bool = True


OPERATORS = {
    "identity": OperatorEntry(
        f"{_BUILDERS}:build_identity",
        "Denoising.",
        default_noise={"noise_hu": 160.0},
        has_image_data=True,
    ),
    "inpaint": OperatorEntry(
        f"{_BUILDERS}:build_inpaint",
        "Pixels under a mask.",
        ("fraction",),
        f"{_BUILDERS}:draw_pixel_mask",
        file_flag="mask",
        has_image_data=True,
    ),
    "radon": OperatorEntry(
        f"{_BUILDERS}:build_radon",
        "A parallel-beam or fan-beam sinogram.",
        (
            *("views", "arc_deg", "angles_deg", "detectors", "detector_mm", "offset_mm"),
            *("source_mm", "center_mm", "water_per_mm", *MEASURED_SINOGRAM_SETTINGS),
        ),
        f"{_BUILDERS}:derive_angles",
        implied_by="angles_deg",
        default_noise={"photons": DEFAULT_PHOTONS, "sinogram_std": None},
        has_svd=False,
    ),
    "blur": OperatorEntry(
        f"{_BUILDERS}:build_blur",
        "Convolution with a kernel.",
        ("blur_pixels",),
        f"{_BUILDERS}:derive_gaussian_kernel",
        file_flag="kernel",
        implied_by="kernel",
        has_image_data=True,
    ),
    "downsample": OperatorEntry(
        f"{_BUILDERS}:build_downsample",
        "Block means.",
        ("factor",),
        implied_by="factor",
        has_image_data=True,
    ),
    "compressed_sensing": OperatorEntry(
        f"{_BUILDERS}:build_compressed_sensing",
        "A random subset of an orthogonal transform.",
        ("fraction",),
        f"{_BUILDERS}:derive_sensing_pattern",
    ),
    "fourier": OperatorEntry(
        f"{_BUILDERS}:build_fourier",
        "Fourier coefficients under a mask.",
        ("fraction",),
        f"{_BUILDERS}:draw_frequency_mask",
        file_flag="mask",
    ),
    "matrix": OperatorEntry(
        f"{_BUILDERS}:build_matrix", "A dense matrix.", file_flag="matrix", implied_by="matrix"
    ),
}
NOISE_FIELDS = ("noise_hu", "photons", "sinogram_std")


@dataclass(frozen=True)
class ConventionEntry:
    """One value of `measurement.convention`. All share the angle sense of `Geometry`.

    Attributes:
        has_detectors_first: Whether a sinogram is (detectors, views), not (views, detectors).
        has_pixel_lengths: Whether path lengths are in pixels, not in mm.
        has_integer_center: Whether the centre of rotation is at index n // 2 of the image's axes
            and of the detector, not at (n - 1) / 2.
    """

    has_detectors_first: bool = False
    has_pixel_lengths: bool = False
    has_integer_center: bool = False


DEFAULT_CONVENTION = "ctsde"
CONVENTIONS = {
    DEFAULT_CONVENTION: ConventionEntry(),
    "skimage": ConventionEntry(
        has_detectors_first=True, has_pixel_lengths=True, has_integer_center=True
    ),
    "astra": ConventionEntry(has_pixel_lengths=True),
}


def list_operators(predicate: Callable[[OperatorEntry], bool]) -> list[str]:
    return [name for name, entry in OPERATORS.items() if predicate(entry)]
