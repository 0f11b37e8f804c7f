"""The action probabilities of a frozen agent in the rounds of a log."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.offline.intervals import Floats
from gorthaur_gym.offline.log import Log
from gorthaur_gym.offline.queries import AgentQueries

# Limits on the Monte Carlo estimate of a policy without closed-form probabilities.
_MAX_SAMPLES_PER_ROUND, _MAX_SAMPLES = 20, 100_000


class SlatePolicy(NamedTuple):
    """Probabilities, or unbiased estimates of them, indexed by [round, logged slot, arm].

    Attributes:
        marginals: That the agent puts the arm in the slot's position.
        prefix_probabilities: That it also puts the logged arms in all earlier positions. It is
            None unless it was requested.
    """

    marginals: Floats
    prefix_probabilities: Any


def compute_policy(
    queries: AgentQueries, rounds: slice, uses_prefixes: bool, rng: np.random.Generator
) -> SlatePolicy:
    """Query the agent. Each round has its own samples, so the intervals include their noise."""
    log = queries.log
    prefixes = log.actions[rounds] if uses_prefixes else None
    if queries.has_closed_form:
        policy = _compute_from_probabilities(queries, rounds, prefixes, rng)
    else:
        sample_count = min(max(_MAX_SAMPLES // len(log), 1), _MAX_SAMPLES_PER_ROUND)
        policy = _count_slates(log, queries.sample_slates(rounds, sample_count), prefixes)
    if log.positions is None:
        return policy
    positions = log.positions[rounds, None, None]
    return SlatePolicy(np.take_along_axis(policy.marginals, positions, axis=1), None)


def _compute_from_probabilities(
    queries: AgentQueries, rounds: slice, prefixes: Any, rng: np.random.Generator
) -> SlatePolicy:
    first = queries.compute_probabilities(rounds, queries.get_masks(rounds), 0)
    if queries.log.slate_size == 1:
        return SlatePolicy(first[:, None], None)
    # The conditional probabilities along a sampled slate are unbiased for the marginal ones.
    marginals = _compute_conditionals(queries, rounds, first, None, rng)
    if prefixes is None:
        return SlatePolicy(marginals, None)
    probabilities = _compute_conditionals(queries, rounds, first, prefixes, rng)
    logged = np.take_along_axis(probabilities, prefixes[..., None], axis=2)
    probabilities[:, 1:] *= logged.cumprod(axis=1)[:, :-1]
    return SlatePolicy(marginals, probabilities)


def _compute_conditionals(
    queries: AgentQueries, rounds: slice, first: Floats, slates: Any, rng: np.random.Generator
) -> Floats:
    """Return each position's probabilities given the earlier arms of `slates`, or sampled ones."""
    masks, conditionals = queries.get_masks(rounds), [first]
    for position in range(1, queries.log.slate_size):
        arms = _sample_arms(conditionals[-1], rng) if slates is None else slates[:, position - 1]
        rows = np.flatnonzero(queries.log.slate_sizes[rounds] > position)
        masks[rows, arms[rows]] = 0
        conditionals.append(queries.compute_probabilities(rounds, masks, position))
    return np.stack(conditionals, axis=1)


def _sample_arms(probabilities: Floats, rng: np.random.Generator) -> NDArray[np.intp]:
    totals = probabilities.cumsum(axis=1)
    return (totals > rng.random((len(totals), 1)) * totals[:, -1:]).argmax(axis=1)


def _count_slates(log: Log, slates: NDArray[np.int64], prefixes: Any) -> SlatePolicy:
    """Return the frequencies in `slates`, which is indexed by [round, sample, position]."""
    round_count, sample_count, slate_size = slates.shape
    offsets = log.n_arms * np.arange(round_count * slate_size).reshape(round_count, 1, slate_size)

    def compute_frequencies(indices: NDArray[np.int64]) -> Floats:
        counts = np.bincount(indices.ravel(), minlength=offsets.size * log.n_arms)
        return counts.reshape(round_count, slate_size, log.n_arms) / sample_count

    indices = offsets + slates
    if prefixes is None:
        return SlatePolicy(compute_frequencies(indices), None)
    has_prefix = np.ones(slates.shape, bool)
    has_prefix[..., 1:] = np.logical_and.accumulate(slates == prefixes[:, None], axis=2)[..., :-1]
    return SlatePolicy(compute_frequencies(indices), compute_frequencies(indices[has_prefix]))
