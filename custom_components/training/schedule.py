"""The learning-rate schedule."""

from ignite.engine import Engine, Events
from torch.optim import Optimizer

from custom_components.arguments import Fraction, Weight, checked


class PolynomialDecay:
    """Sets the rate to base·(1 − t)^power at the run's fraction t, after a linear ``warm_up`` over that fraction.

    It depends on the iteration alone, so a resumed run needs no state from it.
    """

    @checked
    def __init__(self, optimizer: Optimizer, power: Weight = 0.9, warm_up: Fraction = 0.0) -> None:
        self.optimizer, self.power, self.warm_up = optimizer, power, warm_up
        self.base = optimizer.defaults["lr"]

    def attach(self, engine: Engine) -> None:
        engine.add_event_handler(Events.ITERATION_STARTED, self)

    def __call__(self, engine: Engine) -> None:
        iteration, total = engine.state.iteration, (engine.state.max_epochs or 1) * (engine.state.epoch_length or 1)
        rising = min(1.0, iteration / max(self.warm_up * total, 1))
        for group in self.optimizer.param_groups:
            group["lr"] = self.base * rising * (1 - (iteration - 1) / total) ** self.power
