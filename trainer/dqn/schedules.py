"""What changes with the agent step. Nothing here depends on a run's length."""

from trainer.settings.schema import Settings

CAUTIOUS_STEPS = 8_000  # agent steps
FIRST_REFIT = 256  # updates


def decay_progress(settings: Settings, step: int) -> float:
    """How far the learning rate and the augmentation have decayed, from 0 to 1."""
    start, steps = settings.settling.start, settings.settling.steps
    if not steps:
        return 0.0
    if settings.settling.restarts and step:
        step = (step - 1) % (start + steps) + 1  # a cycle's last step is its lowest
    return min(max(step - start, 0) / steps, 1.0)


def decays_ended(settings: Settings, step: int) -> int:
    """How often the learning rate has come down to its lowest."""
    settling = settings.settling
    if not settling.steps:
        return 0
    cycles = step // (settling.start + settling.steps)
    return cycles if settling.restarts else min(cycles, 1)


def horizon(settings: Settings, step: int) -> tuple[int, float]:
    """n and the discount, annealed as in BBF (Schwarzer et al. 2023)."""
    learning = settings.learning
    if step >= learning.anneal_steps:
        return learning.n_step, learning.discount

    def between(first: float, last: float) -> float:
        return first * (last / first) ** (step / learning.anneal_steps)

    n_step = round(between(learning.first_n_step, learning.n_step))
    return n_step, 1 - between(1 - learning.first_discount, 1 - learning.discount)


def refits(settings: Settings, step: int, updates: int) -> bool:
    """Whether the input's normalisation is fitted again. The network gets ever longer to adapt."""
    doubled = updates >= FIRST_REFIT and updates.bit_count() == 1
    return doubled and step <= settings.learning.refit_steps


def conservatism(settings: Settings, step: int) -> float:
    """The weight of CQL's penalty, which ends when play begins."""
    weight = settings.learning.conservative
    if settings.simulated and step > settings.data.steps:
        return 0.0
    # While all values still fall from 0, an action that the log lacks lags behind and looks best.
    # So a small weight starts at 1.
    return weight ** min(step / CAUTIOUS_STEPS, 1) if 0 < weight < 1 else weight
