"""The progress bar of a sampling run, and its messages about compilation and a long duration."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic

from tqdm.auto import tqdm

from .plans import SamplingPlan

log = logging.getLogger(__name__)

COMPILATION_MESSAGE = "Compiling the sampler. Later runs on images of this size start sooner."

_LONG_RUN_S = 600.0
_MIN_MEASUREMENT_S = 20.0  # Devices start one after another, so the first chunks understate speed.
_FAST_METHOD = "one_step"


class Progress:
    """Counts samples, or slices if the run draws no samples. `update` is thread-safe.

    Args:
        plan: The run's plan.
        fast_setting: How the user selects the `fast` preset, or "" if the run cannot take it.
        delay_s: The time before the bar appears.

    Attributes:
        later_scan_count: The scans that follow the current bar's. The estimate of the duration
            assumes that they have its size.
    """

    def __init__(self, plan: SamplingPlan, fast_setting: str = "", delay_s: float = 0.0) -> None:
        sampler = plan.options.sampler
        can_be_faster = sampler.entry.is_denoising and sampler.method != _FAST_METHOD
        self.later_scan_count = 0
        self._sample_count, self._delay_s = sampler.num_samples, delay_s
        self._fast_setting = fast_setting if can_be_faster and sampler.num_samples else ""
        self._should_log_compilation = plan.prior.is_learned or not sampler.entry.is_denoising
        self._should_log_duration = True
        self._start_s: float | None = None
        self._timed_count = 0
        self._lock = threading.Lock()

    @contextmanager
    def show_bar(self, slice_count: int, done_slice_count: int = 0) -> Iterator[None]:
        if self._should_log_compilation and done_slice_count < slice_count:
            self._should_log_compilation = False
            log.info(COMPILATION_MESSAGE)
        unit, per_slice = ("sample", self._sample_count) if self._sample_count else ("slice", 1)
        total, initial = slice_count * per_slice, done_slice_count * per_slice
        with tqdm(
            desc="Sampling", total=total, initial=initial, unit=unit, delay=self._delay_s
        ) as self._bar:
            yield

    def update(self, count: int) -> None:
        with self._lock:
            self._bar.update(count)
            if self._start_s is None:  # The first chunk includes the compilation.
                self._start_s = monotonic()
            elif self._should_log_duration:
                self._timed_count += count
                self._log_long_duration(monotonic() - self._start_s)

    def _log_long_duration(self, elapsed_s: float) -> None:
        remaining_count = self._bar.total * (1 + self.later_scan_count) - self._bar.n
        remaining_s = elapsed_s * remaining_count / self._timed_count
        if elapsed_s < _MIN_MEASUREMENT_S or remaining_s <= _LONG_RUN_S:
            return
        self._should_log_duration = False
        minutes = remaining_s / 60
        duration = f"{minutes:.0f} minutes" if minutes < 120 else f"{minutes / 60:.1f} hours"
        advice = self._fast_setting and f" One-step sampling is much faster: {self._fast_setting}."
        with tqdm.external_write_mode():
            log.warning("This run will take about %s.%s", duration, advice)
