"""The Bins baseline, with which both papers compare."""

import numpy as np

from shadowpost.engine.model.distribution import TokenDistribution


def select_best_per_bin(distribution: TokenDistribution, bin_by_token: np.ndarray) -> TokenDistribution:
    """Return the likeliest token of each non-empty bin, in bin order. `bin_by_token` is indexed by token."""
    weights, token_bins = distribution.weights, bin_by_token[distribution.tokens]
    members = (np.flatnonzero(token_bins == bin_index) for bin_index in np.flatnonzero(np.bincount(token_bins)))
    indices = [bin_members[weights[bin_members].argmax()] for bin_members in members]
    return TokenDistribution.from_weights(distribution.tokens[indices], weights[indices])
