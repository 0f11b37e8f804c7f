"""The data of the warm-start users, and its delivery to an agent."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.capabilities import get_capabilities
from gorthaur_gym.core.events import Events, get_event_observer
from gorthaur_gym.core.user_ids import UserId, make_user_keywords

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# An agent that learns one (row, arm) pair at a time receives a random sample of at most this size.
MAX_WARM_START_PAIRS = 2_000_000


@dataclass(frozen=True, eq=False)
class WarmStartData:
    """The rewards that an agent receives before the first round, as `Problem.warm_start_data`.

    Attributes:
        contexts: An n×d matrix.
        rewards: An n×k matrix of expected rewards, dense or SciPy CSR.
        offered: An n×k mask of the known rewards, dense or SciPy CSR; None if all are known.
        user_ids: The id of each row's user, or None if the environment exposes no ids.
        events: The events that `rewards` summarizes, in time order, if a history is replayed. An
            agent with `observe_events` receives them after `reset`, and should ignore `rewards`.
    """

    contexts: NDArray[Any]
    rewards: "NDArray[np.float64] | csr_array"
    offered: "NDArray[np.int8] | csr_array | None" = None
    user_ids: list[UserId] | None = None
    events: Events | None = None

    @property
    def pair_count(self) -> int:
        """The number of known rewards."""
        return math.prod(self.rewards.shape) if self.offered is None else int(self.offered.sum())

    def mask_rewards(self) -> Any:
        """Combine `rewards` and `offered`.

        Returns:
            The rewards, with 0 for the unknown ones.
        """
        if self.offered is None:
            return self.rewards
        from scipy.sparse import csr_array

        return csr_array(self.offered).multiply(self.rewards).tocsr()

    def iterate_rows(
        self, max_pair_count: int = MAX_WARM_START_PAIRS
    ) -> Iterator[tuple[NDArray[Any], UserId | None, NDArray[np.intp], NDArray[np.float64]]]:
        """Iterate over the known rewards, in a random order that is always the same.

        Args:
            max_pair_count: Beyond this many rewards, a sample of about this size is taken.

        Yields:
            A row's context, its user id or None, its known arms and their rewards.
        """
        (row_count, arm_count), masks = self.rewards.shape, self.offered
        rng, fraction = np.random.default_rng(0), min(max_pair_count / max(self.pair_count, 1), 1)
        for row in rng.permutation(row_count):
            known = arm_count if masks is None else np.flatnonzero(_get_dense_row(masks, row))
            size = rng.binomial(arm_count if masks is None else len(known), fraction)
            if size:
                arms = rng.choice(known, size, replace=False).astype(np.intp)
                rewards = _get_dense_row(self.rewards, row)[arms].astype(float)
                user_id = None if self.user_ids is None else self.user_ids[row]
                yield self.contexts[row], user_id, arms, rewards


def _get_dense_row(matrix: Any, row: int) -> NDArray[Any]:
    """Return a row of a dense or CSR matrix, without the overhead of SciPy's indexing."""
    if isinstance(matrix, np.ndarray):
        return matrix[row]
    entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
    return np.bincount(matrix.indices[entries], matrix.data[entries], matrix.shape[1])


def reset_agent(agent: Any, problem: Any, seed: int | None) -> None:
    """Reset `agent`, and pass it any warm start, in the best form that it accepts."""
    agent.reset(problem, seed=seed)
    if (data := problem.warm_start_data) is None:
        return
    capabilities = get_capabilities(agent)
    if data.events is not None and (observe_events := get_event_observer(agent)):
        observe_events(data.events)
    elif capabilities.learns_from_others and not capabilities.uses_warm_start_data:
        observe_warm_start(agent, data)


def observe_warm_start(
    agent: Any, data: WarmStartData, max_pair_count: int = MAX_WARM_START_PAIRS
) -> None:
    uses_user_id = get_capabilities(agent).uses_user_id
    for context, user_id, arms, rewards in data.iterate_rows(max_pair_count):
        keywords = make_user_keywords(user_id, uses_user_id)
        for arm, reward in zip(arms.tolist(), rewards.tolist(), strict=True):
            agent.observe(context.copy(), arm, reward, **keywords)
