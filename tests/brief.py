"""Short runs for the examples, which are tested for running and not for converging."""

from numpyro.infer import MCMC

from pdp_jax.run import mcmc

_MOST = 60


def shorten(assign=setattr):
    """Give every default Gibbs run its least length, and cap NumPyro's. `assign` patches a name."""
    run_length, start = mcmc.run_length, MCMC.__init__

    def least(problem, share, large):
        return run_length(problem, 0, large)

    def capped(self, sampler, *, num_warmup, num_samples, **options):
        lengths = {"num_warmup": min(num_warmup, _MOST), "num_samples": min(num_samples, _MOST)}
        start(self, sampler, **lengths, **options)

    assign(mcmc, "run_length", least)
    assign(MCMC, "__init__", capped)
