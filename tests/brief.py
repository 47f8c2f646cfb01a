"""Short runs for the examples, which are tested for running and not for converging."""

from numpyro.infer import MCMC

from pdp_jax.run import lengths

_MOST = 60


def shorten(assign=setattr):
    """Give every default Gibbs run its least length, and cap NumPyro's. `assign` patches a name."""
    plan, start = lengths.plan, MCMC.__init__

    def least(problem, share, large):
        chains, (attempt, *_) = plan(problem, 0, large)
        return chains, [attempt._replace(most=attempt.least)]

    def capped(self, sampler, *, num_warmup, num_samples, **options):
        lengths = {"num_warmup": min(num_warmup, _MOST), "num_samples": min(num_samples, _MOST)}
        start(self, sampler, **lengths, **options)

    assign(lengths, "plan", least)
    assign(MCMC, "__init__", capped)
