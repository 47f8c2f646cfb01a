"""How long chains run: as long as the user says, or until their diagnostics are good."""

from typing import NamedTuple

from pdp_jax.run.diagnostics import MAX_RHAT
from pdp_jax.run.problem import Problem

_BRIEF, _FULL, _LEAST = 40, 400, 16
_CAP = 6400
_NEAR_RHAT = 1.5
_BUDGET = 10**9  # The numbers that the steps of one chain may work on, before it is given up.
_MAX_LABELS = 2**26  # Only a run's least length may hold more than these, over all its chains.
_THINNED_LABELS = 2**24
_UNTHINNED_ROWS = 5000


class Attempt(NamedTuple):
    """A warm-up, and then from `least` to `most` samples, of which every `thin`-th is stored.

    Unless it starts `afresh`, the chains go on from where the attempt before left them.
    A `brief` attempt is given up as soon as the data prove hard.
    """

    num_warmup: int
    least: int
    most: int
    thin: int
    brief: bool = False
    afresh: bool = True

    def is_affordable(self, working: int | None) -> bool:
        """Whether it is worth making after another, if a step works on so many numbers."""
        if not self.afresh:
            return True
        return (self.num_warmup + self.least) * (working or 0) <= 4 * _BUDGET

    def cap(self, working: int | None, rhat: float) -> int:
        """`most`, or fewer if a step works on so many numbers that they would take long.

        Chains that only just disagree get twice the time, since more samples often settle them.
        """
        affordable = max(3 * self.least // 2, _BUDGET // (working or _BUDGET))
        nearly_agree = MAX_RHAT < rhat <= _NEAR_RHAT and not self.brief
        return min(self.most, affordable * (2 if nearly_agree else 1))


def plan(problem: Problem, share: float, large: bool) -> tuple[int, list[Attempt]]:
    """The number of chains, and the attempts to make until one converges.

    A full run suits this `share` of the data. More data make an iteration dear, and the posterior
    sharp enough to need fewer.
    """
    shrink, num_rows = min(1, share) ** 0.5, len(problem.order)
    chains = problem.count("num_chains", 2 if large else 4)

    def attempt(num_warmup: int, least: int, most: int) -> Attempt:
        stored = max(_THINNED_LABELS // (chains * num_rows), 16)
        thin = problem.count("thin", 1 if num_rows <= _UNTHINNED_ROWS else -(-most // stored))
        room = thin * _MAX_LABELS // (chains * problem.num_fits * num_rows)
        return Attempt(num_warmup, least, max(least, min(most, room)), thin)

    warmup = problem.count("num_warmup", max(48, _FULL * shrink), 0)
    samples = problem.count("num_samples", max(40, _FULL * shrink))
    if problem.options["num_warmup"] is not None or problem.options["num_samples"] is not None:
        return chains, [attempt(warmup, samples, samples)]
    brief = max(_LEAST, round(_BRIEF * shrink ** (1 / 3)))
    cap = max(int(_CAP * min(1, share)), 2 * samples)
    first = attempt(brief, brief, samples)._replace(brief=True)
    # A fresh start is worth its time only if its warm-up is far longer than the first.
    return chains, [first, attempt(warmup, samples, cap)._replace(afresh=warmup >= 4 * brief)]
