"""`--mode=distill`: trains the noise decoder of one-step sampling, as `--mode=train` a prior."""

from ml_collections import FrozenConfigDict

from ..errors import require
from . import train
from .arguments import CommandArguments

run = train.run


def build_plan(config: FrozenConfigDict, arguments: CommandArguments) -> train.TrainingPlan:
    require(
        arguments.checkpoint is not None,
        "--mode=distill needs --checkpoint: the prior whose noise decoder it trains, or `bundled`.",
    )
    return train.build_plan(config, arguments, is_distillation=True)
