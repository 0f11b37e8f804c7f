"""How a stack learns from events: through a `HistoryRanker`, which then has all the weight.

The slots' rewards grade the members only on the arms that the stack has played. The ranker learns
from every event, against all arms, so while events arrive it needs neither grading nor exploration.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from gorthaur_agents.core.events import FEED_TIMEOUT
from gorthaur_agents.core.logged_rounds import validate_logged_rounds
from gorthaur_agents.core.state import Parameters, export_parameters
from gorthaur_agents.history.ranker import HistoryRanker, make_untimed_events
from gorthaur_agents.portfolio.stack import kernels
from gorthaur_agents.portfolio.stack.python_members import PythonMemberCalls
from gorthaur_gym.core.events import Events
from gorthaur_gym.core.locking import synchronized
from gorthaur_gym.core.user_ids import UserId

_MIN_PAIR_COUNT = 100  # a smaller batch of impressions can be all hits by chance


class EventLearning(PythonMemberCalls):
    """The default members gain a ranker with the first events, and cost nothing more without."""

    uses_default_members: bool

    @synchronized
    def fit(
        self,
        contexts: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        *,
        user_ids: Sequence[UserId | None] | None = None,
    ) -> Self:
        """Continue training on logged rounds, in order. Pending decisions stay pending.

        A log of at least 100 rounds of several users in which no reward is 0 lists no refusals. A
        stack with the default members or a `HistoryRanker` learns it as events, and takes each
        user's to be in time order.

        Args:
            contexts: A dense or SciPy sparse matrix with a row for each round.
            actions: Each round's arm.
            rewards: Each round's reward, from 0 to 1.
            user_ids: Each round's user id.

        Returns:
            This agent.

        Raises:
            ValueError: If any round is invalid, or the arguments differ in length.
        """
        if user_ids is not None and (self.uses_default_members or self._find_ranker() >= 0):
            user_ids = list(user_ids)
            validate_logged_rounds(self.runtime, contexts, actions, rewards, user_ids)
            if _is_positive_only(user_ids, rewards):
                arms = np.ravel(actions).astype(np.int64)
                self.observe_events(make_untimed_events(user_ids, arms, np.ravel(rewards)))
                return self
        return super().fit(contexts, actions, rewards, user_ids=user_ids)

    def _find_ranker(self) -> int:
        indices = (i for i, member in enumerate(self.members) if isinstance(member, HistoryRanker))
        return next(indices, -1)

    def _needs_new_state_for_events(self) -> bool:
        return self.uses_default_members and self._find_ranker() < 0

    def _learn_warm_start_events(self, events: Events) -> None:
        self._hold_weights()

    def _learn_events(self, events: Events) -> None:
        if self._needs_new_state_for_events():
            self._add_ranker()
        super()._learn_events(events)
        self._hold_weights()

    def _hold_weights(self) -> None:
        stack = self.state.stack
        stack.scores.is_valid[0] = False
        self._score_cache.clear()
        if (index := self._find_ranker()) >= 0:
            regression = stack.regression
            regression.weights[:] = regression.slopes[:] = np.arange(len(self.members)) == index
            regression.idle_counts[index], regression.hold_count[0] = 0, FEED_TIMEOUT
            kernels.credit_leader(self.state)

    def _add_ranker(self) -> None:
        self._unshare_state()
        ranker, capacity, stored = HistoryRanker(), self.runtime.capacity, self._get_local_state()
        ranker.reset(self.problem, stored["parameters"]["selector"]["rng"]["state"]["state"])
        ranker._set_local_state(self.problem, ranker._get_local_state(), capacity)
        ranker.retire_arms(self.retired_arms)
        vars(self)["members"] = (*self.members, ranker)
        regression = self._allocate_state(self._padded_problem, 0).stack.regression
        stored["parameters"]["stack"]["regression"] = export_parameters(regression)
        self._set_local_state(self.problem, stored, capacity)

    @synchronized
    def set_state(self, state: Parameters, *, copy: bool = True) -> None:
        members = state.get("members") if isinstance(state, dict) else None
        if not (self.uses_default_members and self.problem and isinstance(members, list)):
            return super().set_state(state, copy=copy)
        self._unshare_state()
        previous_attributes, ranker_index = vars(self).copy(), self._find_ranker()
        try:  # only one of the two agents may have received events
            if ranker_index < 0 and len(members) == len(self.members) + 1:
                self._add_ranker()
            elif ranker_index == len(members):
                vars(self)["members"] = self.members[:-1]
            super().set_state(state, copy=copy)
        except BaseException:
            vars(self).update(previous_attributes)
            raise


def _is_positive_only(user_ids: list[UserId | None], rewards: ArrayLike) -> bool:
    has_users = None not in user_ids and len(set(user_ids)) > 1
    return has_users and len(user_ids) >= _MIN_PAIR_COUNT and bool(np.all(rewards))
