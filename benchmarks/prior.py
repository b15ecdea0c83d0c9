"""The figures of the model card: denoising against BM3D, lesions, and sparse-view CT."""

from . import common
from .denoising import quality
from .lesions import discs, real_lesions
from .reconstruction import sparse_views

if __name__ == "__main__":
    common.run_parts(__doc__, quality, discs, real_lesions, sparse_views)
