"""Calls to an agent for the rounds of a log. Both loops make the same choices for one seed."""

import inspect
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gorthaur_gym.compiled.program import do_nothing
from gorthaur_gym.compiled.round import Bits, Context, Floats, Ints
from gorthaur_gym.compiled.runtime import ACTION, INVALID
from gorthaur_gym.core.agent import get_label
from gorthaur_gym.core.capabilities import get_capabilities
from gorthaur_gym.core.choices import SlateChooser
from gorthaur_gym.core.user_ids import UserId, make_user_keywords
from gorthaur_gym.offline import kernels
from gorthaur_gym.offline.log import Log


class AgentQueries:
    """Runs the loops of `kernels` for one agent and log, in compiled code if the agent allows."""

    def __init__(self, agent: Any, log: Log) -> None:
        self.agent, self.log, self._capabilities = agent, log, get_capabilities(agent)
        self._needs_masks = bool(log.masks) or log.slate_size > 1
        self._get_chooser = cache(partial(SlateChooser, agent, log.n_arms))
        self._users: NDArray[Any] = np.broadcast_to(np.array(None), len(log))
        if self._capabilities.is_compiled:
            self._users = log.user_hashes
        elif self._capabilities.uses_user_id and log.user_ids is not None:
            self._users = log.user_ids

    def get_masks(self, rounds: slice) -> Bits:
        return self.log.masks.compute_block(rounds)

    @cached_property
    def has_closed_form(self) -> bool:
        capabilities = self._capabilities
        # A portfolio's next member, and the penalties of a target, change with each choice.
        has_targets = capabilities.diversity_target is not None or capabilities.metric_targets
        if capabilities.member_names or has_targets:
            return False
        if capabilities.is_compiled:
            return self.agent.runtime.kernels.rules.probabilities is not do_nothing
        if not capabilities.has_probabilities or (
            self._needs_masks
            and "mask" not in inspect.signature(self.agent.probabilities).parameters
        ):
            return False
        try:
            return self._call_probabilities(0, self.get_masks(slice(1))[0]) is not None
        except NotImplementedError:
            return False

    def replay_rounds(
        self, is_acceptable: NDArray[np.bool_], is_external_feedback: NDArray[np.bool_]
    ) -> Ints:
        """Run rejection sampling, and return the agent's choice in each round."""
        log, choices = self.log, np.empty(len(self.log), np.int64)
        columns = *map(log.get_slots, ("actions", "rewards")), is_acceptable, is_external_feedback
        callbacks, decision = (self._fill_slate, _learn, self._cancel), np.empty((1, ACTION + 1))
        for rounds in log.iterate_blocks() if log.masks else [slice(None)]:
            masks = self.get_masks(rounds) if log.masks else np.empty((len(log), 0), np.int8)
            arguments = masks, *(column[rounds] for column in columns), decision, choices[rounds]
            self._run_loop("replay_rounds", callbacks, rounds, *arguments)
        return choices

    def sample_slates(self, rounds: slice, sample_count: int) -> Ints:
        """Return the agent's arms, indexed by [round, sample, position]. Padding has arm 0."""
        masks, sizes = self.get_masks(rounds), self.log.slate_sizes[rounds]
        decisions = np.zeros((len(masks), sample_count, self.log.slate_size, ACTION + 1))
        self._run_loop("sample_slates", (self._fill_slate,), rounds, masks, sizes, decisions)
        return decisions[..., ACTION].astype(np.int64)

    def compute_probabilities(self, rounds: slice, masks: Bits, position: int) -> Floats:
        """Return each round's action probabilities at `position`, among the arms of its mask."""
        if self._capabilities.is_compiled:
            policy = np.empty(masks.shape)
            self._run_loop("write_probabilities", (), rounds, masks, position, policy)
            return policy
        # One query for each distinct combination of a context, a user and a mask.
        user_codes = pd.factorize(self._users[rounds])[0][:, None]
        inputs = self.log.contexts[rounds], user_codes, np.packbits(masks, axis=1)
        keys = np.hstack([part.view(np.uint8) for part in inputs])
        _, rows, inverse = np.unique(
            keys.view(f"V{keys.shape[1]}").ravel(), return_index=True, return_inverse=True
        )
        results = (self._call_probabilities(rounds.start + row, masks[row]) for row in rows)
        policy = np.array([np.array(result, dtype=float) for result in results])
        is_valid = policy.shape == masks[rows].shape and (policy >= 0).all()
        if not (
            is_valid and np.allclose([policy.sum(1), (policy * masks[rows]).sum(1)], 1, 0, 1e-4)
        ):
            raise ValueError(
                f"the probabilities of {get_label(self.agent)} must be {self.log.n_arms} numbers "
                "that sum to 1, with 0 for masked arms"
            )
        return policy[inverse]

    def _run_loop(self, name: str, callbacks: Any, rounds: slice, *arguments: Any) -> None:
        inputs = self.agent, self.log.contexts[rounds], self._users[rounds], *arguments
        if self._capabilities.is_compiled:
            status = kernels.run_compiled(name, *inputs)
        else:
            status = getattr(kernels, name)(*callbacks, *inputs)
        if status == INVALID:
            raise ValueError(
                f"{get_label(self.agent)} has retired too many of the arms that the log offers: "
                f"a round needs {self.log.slate_size}"
            )
        if status != kernels.SUCCESS:
            raise RuntimeError(f"the choose kernel of {get_label(self.agent)} returned no arm")

    def _call_probabilities(self, row: int, mask: Bits) -> Any:
        keywords = make_user_keywords(self._users[row])
        if self._needs_masks:
            keywords["mask"] = mask.copy()
        return self.agent.probabilities(self.log.contexts[row].copy(), **keywords)

    def _fill_slate(
        self, agent: Any, context: Context, user_id: UserId | None, mask: Bits, decisions: Floats
    ) -> int:
        action_mask = mask.copy() if self._needs_masks and len(mask) else None
        slots = self._get_chooser(len(decisions)).choose(context.copy(), action_mask, user_id)
        decisions[:, ACTION] = [arm for arm, _, _ in slots]
        return kernels.SUCCESS

    def _cancel(self, agent: Any) -> None:
        if self._capabilities.can_withdraw:
            agent.withdraw()


def _learn(
    agent: Any,
    context: Context,
    user_id: UserId | None,
    action: int,
    reward: float,
    is_accepted: bool,
) -> None:
    agent.observe(context.copy(), int(action), float(reward), **make_user_keywords(user_id))
