"""Training batches of slices, through grain. Batch n depends only on the seed and on n."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

import grain
import numpy as np

from ..indexing import select_evenly_spaced_indices
from ..units import AIR_HU

type Examples = Sequence[dict[str, np.ndarray]]

_MAX_CACHED_PIXELS = 2**29  # At most 1 GB of decoded slices: 2048 of 512².


class HostShard(NamedTuple):
    """One host's shard of the stream, which is split round-robin in blocks of `shard_size`."""

    shard_size: int
    host_index: int
    host_count: int

    def get_global_index(self, local_index: int) -> int:
        """Returns the index in the stream of this host's slice number `local_index`."""
        block_index, offset = divmod(local_index, self.shard_size)
        return (block_index * self.host_count + self.host_index) * self.shard_size + offset


_SINGLE_HOST = HostShard(1, 0, 1)


def iterate_batches(
    examples: Examples,
    size: int,
    flip: bool,
    seed: int,
    stream_range: range,
    shard: HostShard = _SINGLE_HOST,
) -> Iterator[np.ndarray]:
    """Returns this host's batches from an infinite, shuffled stream of slices.

    Args:
        examples: The training split.
        size: The side in pixels to which each slice is randomly cropped, or padded.
        flip: Whether slices are randomly flipped horizontally.
        seed: Determines the order, the crops and the flips.
        stream_range: The range of stream indices. Its step is the batch size over all hosts.
        shard: This host's shard. Other hosts' slices are not read.
    """
    read_slice = lru_cache(_MAX_CACHED_PIXELS // size**2)(lambda index: examples[index]["hu"])

    @lru_cache(2)
    def shuffle_epoch(epoch: int) -> np.ndarray:
        """grain's own shuffle takes milliseconds an index on a data set of a few dozen slices."""
        return np.random.default_rng([seed, epoch]).permutation(len(examples))

    stream = (
        grain.MapDataset.range(stream_range.stop)
        .seed(seed)
        .map(lambda i: read_slice(int(shuffle_epoch(i // len(examples))[i % len(examples)])))
        .random_map(partial(_crop_and_flip, size=size, flip=flip))
    )
    options = grain.ReadOptions(num_threads=2, prefetch_buffer_size=2)
    local_indices = grain.MapDataset.range(
        stream_range.start // shard.host_count, stream_range.stop // shard.host_count
    )
    local_stream = local_indices.map(shard.get_global_index).map(stream.__getitem__)
    return iter(local_stream.batch(stream_range.step // shard.host_count).to_iter_dataset(options))


def select_evenly_spaced(examples: Examples, count: int) -> Iterator[np.ndarray]:
    """Returns `count` slices at evenly spaced indices of `examples`."""
    return (examples[i]["hu"] for i in select_evenly_spaced_indices(len(examples), count))


def crop_or_pad(
    hu: np.ndarray, size: int, crop_position: Sequence[float] = (0.5, 0.5)
) -> np.ndarray:
    """Crops `hu`, or pads it with air, to `size`². `crop_position` is in [0, 1] on each axis."""
    if hu.shape[:2] == (size, size):
        return hu
    pad_widths = [max(size - side, 0) for side in hu.shape]
    hu = np.pad(
        hu, [(width // 2, width - width // 2) for width in pad_widths], constant_values=AIR_HU
    )
    top, left = (round(p * (side - size)) for p, side in zip(crop_position, hu.shape, strict=True))
    return hu[top : top + size, left : left + size]


def _crop_and_flip(hu: np.ndarray, rng: np.random.Generator, size: int, flip: bool) -> np.ndarray:
    *crop_position, flip_draw = rng.random(3)
    hu = crop_or_pad(hu, size, crop_position)
    return hu[:, ::-1] if flip and flip_draw < 0.5 else hu
