"""Short runs for the examples, which are tested for running and not for converging."""

from numpyro.infer import MCMC

from pdp_jax.run import sampling

_MOST = 60


def shorten(assign=setattr):
    """Give every default Gibbs run its least length, and cap NumPyro's. `assign` patches a name."""
    run_length, start = sampling.run_length, MCMC.__init__

    def least(options, num_rows, share, large):
        return run_length(options, num_rows, 0, large)

    def capped(self, sampler, *, num_warmup, num_samples, **options):
        lengths = {"num_warmup": min(num_warmup, _MOST), "num_samples": min(num_samples, _MOST)}
        start(self, sampler, **lengths, **options)

    assign(sampling, "run_length", least)
    assign(MCMC, "__init__", capped)
