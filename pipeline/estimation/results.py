"""What an estimate from logs says, and the gate's verdict on it."""

from typing import Any

from dqn_core.records import Record, Stored
from pipeline.report.pages import number, percent

UNTRUSTED = "No estimate can be trusted."


class ActionUse(Record):
    """Shares of the logged steps."""

    name: str
    logged: float
    chosen: float
    """On which the policy would take this action."""
    covered: float | None
    """Of those, on which the log took it too, in that state or one like it."""


class LogEstimate(Stored):
    """A policy's expected episode score, estimated from a log. Without trust it has no numbers."""

    model_id: str = ""
    env: str
    log: str
    """The log's digest."""
    held_out: bool
    """Whether only the episodes that training leaves out were used."""
    episodes: int
    steps: int
    method: str = "none"
    doubts: tuple[str, ...] = ()
    """Why no estimate can be trusted."""

    mean: float | None = None
    ci95: tuple[float, float] | None = None
    fitted_q: float | None = None
    doubly_robust: float | None = None
    """`fitted_q` with its correction, where logged probabilities allow one."""
    logged_episodes: int = 0
    logged_mean: float | None = None
    """The logged policy's real score, over all the log's finished episodes."""
    logged_ci95: tuple[float, float] | None = None
    lower_bound: float | None = None
    """Of the 95% interval of `mean` minus `logged_mean`."""

    horizon: int = 0
    """The most steps that an episode is taken to have."""
    horizon_known: bool = False
    coverage: float = 0.0
    """The share of the policy's steps whose action the log took in a like state."""
    effective_steps: float = 0.0
    """How many equally weighted steps of the log the fit is worth."""
    actions: tuple[ActionUse, ...] = ()

    @property
    def trusted(self) -> bool:
        return self.mean is not None

    @property
    def passed(self) -> bool:
        """Whether the policy is shown to be no worse than the logged one."""
        return self.lower_bound is not None and self.lower_bound >= 0

    @property
    def reason(self) -> str:
        """The verdict, for the history."""
        if self.lower_bound is None:
            return " ".join(["The logs cannot judge this model.", UNTRUSTED, *self.doubts])
        return _plain(
            f"{'Shown' if self.passed else 'Not shown'} to be no worse than the logged policy, by "
            f"an estimate from logs: {_with_interval(self.mean, self.ci95)} against its "
            f"{_with_interval(self.logged_mean, None)}. The difference's 95% interval starts at "
            f"{number(self.lower_bound)}, and must start at 0 or above."
        )

    def summary(self) -> dict[str, Any]:
        verdict = {"trusted": self.trusted, "passed": self.passed, "reason": self.reason}
        return self.model_dump(mode="json", exclude={"format_version"}) | verdict

    def describe(self) -> str:
        """A few lines for a terminal."""
        lines = [UNTRUSTED, *self.doubts]
        if self.trusted:
            lines = [
                f"Estimate: {_with_interval(self.mean, self.ci95)} an episode, from "
                f"{self.episodes:,} {'held-out ' if self.held_out else ''}episodes.",
                f"Method: {self.method}. The log covers {percent(self.coverage)} of its actions.",
            ]
        if self.logged_mean is not None:
            score = _with_interval(self.logged_mean, self.logged_ci95)
            lines.append(f"The logged policy scored {score}.")
        return _plain("\n".join(lines))


def _with_interval(value: float | None, ci95: tuple[float, float] | None) -> str:
    text = "" if value is None else number(value)
    return text + (" (95% interval {} to {})".format(*map(number, ci95)) if ci95 else "")


def _plain(text: str) -> str:
    return text.replace("\N{MINUS SIGN}", "-")
