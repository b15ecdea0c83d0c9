"""Samplers of the prior itself: the special case without a measurement."""

from dataclasses import dataclass

from .. import sampling
from ..models.stationary import Stationary
from ..sde_lib import VESDE, Denoiser, Schedule, build_power_grid, build_time_grid

_PREDICTORS = {
    "euler_maruyama": sampling.build_euler_maruyama_predictor,
    "reverse_diffusion": sampling.build_reverse_diffusion_predictor,
    "ancestral_sampling": sampling.build_ancestral_predictor,
    "none": sampling.build_identity_predictor,
}
_CORRECTORS = {"langevin": sampling.apply_langevin, "ald": sampling.apply_annealed_langevin}


@dataclass(frozen=True)
class UnconditionalOptions:
    """The prior's SDE, the image shape, and keys of `config.sampling`. `ode` ignores `steps`."""

    schedule: Schedule
    sigma_range: VESDE
    shape: tuple[int, ...]
    predictor: str
    corrector: str
    n_steps_each: int
    snr: float
    ode_tolerance: float
    steps: int

    def __call__(self, fit: Stationary, denoise: Denoiser) -> sampling.Sampler:
        """Returns the sampler. Equal options hash alike, and so share one compiled program."""
        sde = self.schedule.build(self.sigma_range)
        if self.predictor == "ode":
            from ..likelihood import probability_flow  # diffrax takes a second to import.

            step, sigmas = probability_flow(denoise, self.ode_tolerance), build_time_grid(sde, 2)
        elif self.predictor == "multistep":
            step, (sigma_min, sigma_max) = sampling.build_multistep_step(denoise), self.sigma_range
            sigmas = build_power_grid(
                sigma_max, sigma_min, self.steps, sampling.MULTISTEP_GRID_POWER
            )
        else:
            step, sigmas = (
                _PREDICTORS[self.predictor](denoise, sde),
                build_time_grid(sde, self.steps),
            )
        if corrector := _CORRECTORS.get(self.corrector):
            step = sampling.add_corrector(step, denoise, corrector, self.snr, self.n_steps_each)
        return sampling.build_unconditional_sampler(step, denoise, fit, self.shape, sigmas)
