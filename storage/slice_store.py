"""One archive per sampled slice, from which a run resumes and writes its outputs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from ..parallel import map_in_threads
from . import archive


class _LazyImages(Mapping):
    """Loads each image on its first access."""

    def __init__(self, names: list[str], load_image: Callable[[str], np.ndarray]) -> None:
        self._names, self._load_image = names, cache(load_image)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self:
            raise KeyError(name)
        return self._load_image(name)

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class SliceStore(Sequence):
    """Item i maps names to the images of slice `slice_indices[i]`, and is loaded lazily."""

    def __init__(self, directory: Path, slice_indices: Sequence[int]) -> None:
        self.directory, self.slice_indices = directory, slice_indices

    def __len__(self) -> int:
        return len(self.slice_indices)

    def __getitem__(self, index: Any) -> Any:
        load = partial(self._load, self.slice_indices[index])
        return _LazyImages(load(())[1]["images"], lambda name: load((name,))[0][name])

    def list_intact_slices(self, slice_indices: Sequence[int]) -> list[int]:
        """Returns those of `slice_indices` whose archive exists and passes its checksums."""
        are_intact = map_in_threads(archive.is_intact, map(self.get_path, slice_indices))
        return list(compress(slice_indices, list(are_intact)))

    def save(self, slice_index: int, arrays: Mapping[str, np.ndarray], notes: Any) -> None:
        """Writes the archive of one slice.

        Args:
            slice_index: The slice's index in its volume.
            arrays: Arrays by name. A name with a slash is readable only through `stack`.
            notes: The slice's metadata, as a JSON value.
        """
        self.directory.mkdir(exist_ok=True)
        image_names = [name for name in arrays if "/" not in name]
        archive.save(self.get_path(slice_index), arrays, {"images": image_names, "notes": notes})

    def read_notes(self) -> list[Any]:
        """Returns the JSON metadata of each slice."""
        return [self._load(slice_index, ())[1]["notes"] for slice_index in self.slice_indices]

    def stack(self, name: str) -> np.ndarray:
        """Returns the array `name` of every slice, stacked along axis 0 as float32."""
        arrays = (self._load(slice_index, (name,))[0][name] for slice_index in self.slice_indices)
        shape = self._load(self.slice_indices[0], (name,))[0][name].shape
        return np.fromiter(arrays, np.dtype((np.float32, shape)), len(self))

    def _load(self, slice_index: int, names: tuple[str, ...]) -> tuple[dict[str, np.ndarray], Any]:
        return archive.load(self.get_path(slice_index), "Run the same command again.", names)

    def get_path(self, slice_index: int) -> Path:
        return self.directory / f"{slice_index}.npz"
