"""Topics and clusters of 20 Newsgroups. NEWSGROUPS names the file, as in docs/performance.md."""

import os
import time
import warnings

import numpy as np
import pandas as pd
from harness import fresh, peak_bytes, show, timed
from scipy import sparse
from sklearn.metrics import adjusted_mutual_info_score
lazy import tomotopy

import pdp_jax
from pdp_jax.support.devices import num_cores
from pdp_jax.topics.kernel import topic_weights
from pdp_jax.topics.lanes import lay_out
from pdp_jax.topics.runs import Chain

NUM_TOPICS, POWERS, SEEDS, TIMED_SWEEPS = 20, (0.5, 0.8, 1.0, 1.2, 1.5), range(3), 200


def newsgroups():
    """Counts and labels of the training split, and counts of 500 test documents."""
    warnings.simplefilter("ignore")
    file = np.load(os.environ["NEWSGROUPS"])
    counts = sparse.csr_array((file["data"], file["indices"], file["indptr"]), tuple(file["shape"]))
    test = np.random.default_rng(0).permutation(np.flatnonzero(file["is_test"]))[:500]
    return counts[~file["is_test"]], file["label"][~file["is_test"]], counts[test]


def _tokens_a_sweep(counts):
    """Long documents take turns, so only the tokens that are resampled count."""
    total = 0
    for lanes in lay_out(counts):
        lengths = np.bincount(lanes.owners, (lanes.words < counts.shape[1]).sum(1))
        total += (lengths * lanes.windows / np.maximum(lanes.sizes, 1)).sum()
    return total


def _our_topics(seed):
    counts, truth, _ = newsgroups()
    model = pdp_jax.PoweredLDA(NUM_TOPICS, random_state=seed, progress=False)
    cold = timed(lambda: model.fit(counts).components_)[0]
    ami = adjusted_mutual_info_score(truth, model.document_topics_.argmax(1))
    # As for the peer, the rate is that of further sweeps, without setting up.
    weights = topic_weights(model.r, model.alpha, counts.sum(1).max())
    phi = model.components_.T / model.components_.sum(1)
    chain = Chain(lay_out(counts), weights[None], phi[None], model.beta, seed)
    warm = timed(lambda: [*chain.sweeps(np.ones(TIMED_SWEEPS)), chain.phi])[0]
    return {
        "million_tokens_a_s": _tokens_a_sweep(counts) * TIMED_SWEEPS / warm / 1e6,
        "fit_s": cold,
        "ami": ami,
    }


def _tomotopy(seed):
    (counts, truth, _), ours = newsgroups(), pdp_jax.PoweredLDA()
    began = time.perf_counter()
    model = tomotopy.LDAModel(k=NUM_TOPICS, alpha=ours.alpha, eta=ours.beta, seed=seed)
    model.optim_interval = 0
    for row in map(counts.__getitem__, np.flatnonzero(counts.sum(1))[:, None]):
        model.add_doc(np.repeat(row.indices, row.data).astype(str).tolist())
    model.train(ours.num_sweeps, workers=num_cores())
    whole = time.perf_counter() - began
    found = [np.argmax(document.get_topic_dist()) for document in model.docs]
    warm = timed(lambda: model.train(TIMED_SWEEPS, workers=num_cores()))[0]
    ami = adjusted_mutual_info_score(truth[counts.sum(1) > 0], found)
    return {
        "million_tokens_a_s": counts.sum() * TIMED_SWEEPS / warm / 1e6,
        "fit_s": whole,
        "ami": ami,
    }


def topics():
    runs = [(fresh(_our_topics, seed), fresh(_tomotopy, seed)) for seed in SEEDS]
    own, peer = (pd.DataFrame(each).median() for each in zip(*runs, strict=True))
    show({"pdp_jax": own, "tomotopy": peer, "pdp_jax / tomotopy": own / peer})
    counts, truth, test = newsgroups()
    show(
        {
            f"r = {model.r}": {
                "ami": adjusted_mutual_info_score(truth, model.document_topics_.argmax(1)),
                "held_out_a_word": model.score(test),
            }
            for model in pdp_jax.PoweredLDA(NUM_TOPICS, progress=False).sweep(counts, POWERS)
        }
    )


def _clusters(method):
    counts, truth, test = newsgroups()
    family = pdp_jax.CompoundMultinomial()
    result = pdp_jax.fit(counts, likelihood=family, method=method, progress=False)
    return {
        "ami": adjusted_mutual_info_score(truth, result.labels),
        "clusters": result.num_clusters,
        "seconds": result.seconds,
        "peak_gb": peak_bytes() / 1e9,
        "held_out_a_word": result.score_samples(test).sum() / test.sum(),
    }


def clusters():
    show({method: fresh(_clusters, method) for method in ("gibbs", "variational")})
