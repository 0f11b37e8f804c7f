"""An agent's kernels, bound to its state behind one C function."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numba import types

from gorthaur_gym.compiled._numba.memory import ENTRY_SIGNATURE, call_entry, load_struct
from gorthaur_gym.compiled.jit import compile_for_c, hash_kernels, kernel
from gorthaur_gym.compiled.pinning import PinnedStruct
from gorthaur_gym.compiled.round import ROUND_TYPE, Ints, Round

CHOOSE, LEARN, SCORE, PROBABILITIES, CANCEL, END_EPISODE, PREDICT = range(7)
# The result of `choose` if the choice is delegated to a Python member.
DEFERRED = -1


@kernel
def do_nothing(state: Any, round_input: Round) -> None:
    """The default of the optional kernels."""


@kernel
def ignore_episode_end(state: Any, round_input: Round, terminated: bool) -> None:
    """The default of `Rules.end_episode`."""


@kernel
def skip_prediction(state: Any, round_input: Round, arm: int) -> float:
    """The default of `Rules.predict`."""
    return np.nan


class Rules(NamedTuple):
    """An agent's kernels.

    Attributes:
        choose: Returns an available arm.
        learn: Updates the state with an action and its reward.
        score: Writes each arm's score to `scores`, without drawing random numbers.
        probabilities: Writes each arm's probability likewise, if it has a closed form.
        cancel: Reverts what the last `choose` counted, because its action was not shown.
        end_episode: Is told that a user has left, and whether early. Its `Round` has no context.
        predict: Returns one arm's expected reward, without an exploration bonus. A stack grades
            its members by it, or else by `score`.
    """

    choose: Callable[[Any, Round], int]
    learn: Callable[[Any, Round, int, float], None]
    score: Callable[[Any, Round], None]
    probabilities: Callable[[Any, Round], None] = do_nothing
    cancel: Callable[[Any, Round], None] = do_nothing
    end_episode: Callable[[Any, Round, bool], None] = ignore_episode_end
    predict: Callable[[Any, Round, int], float] = skip_prediction


class BoundKernels:
    """Kernels and a state, which compiled code calls through `handle`.

    `members` keeps alive the kernels whose handles the state holds.
    """

    def __init__(self, rules: Rules, state: Any, members: Sequence[BoundKernels] = ()) -> None:
        self.rules, self.state, self.members = rules, state, tuple(members)
        self._pinned_state = PinnedStruct(state)
        entry = _compile_entry(rules, self._pinned_state.type, hash_kernels(*rules))
        self.handle = np.array([entry.address, self._pinned_state.address])

    def iterate_tree(self) -> Iterator[BoundKernels]:
        """Yield these kernels, and those of the members at any depth."""
        yield self
        for member in self.members:
            yield from member.iterate_tree()


def allocate_handles(member_count: int) -> Ints:
    """Return a null handle, which stands for a Python member, for each member."""
    return np.zeros((member_count, 2), np.int64)


@kernel
def is_compiled(handle: Ints) -> bool:
    return handle[0] != 0


@kernel
def call_kernel(handle: Ints, operation: int, round_input: Round) -> int:
    """Call the kernel of an operation without arguments. Only CHOOSE has a result."""
    return call_entry(handle[0], operation, handle[1], round_input, 0, 0.0)


@kernel
def call_learn_kernel(handle: Ints, round_input: Round, action: int, reward: float) -> None:
    call_entry(handle[0], LEARN, handle[1], round_input, action, reward)


@kernel
def call_end_episode_kernel(handle: Ints, round_input: Round, terminated: bool) -> None:
    call_entry(handle[0], END_EPISODE, handle[1], round_input, int(terminated), 0.0)


@kernel
def call_predict_kernel(handle: Ints, round_input: Round, arm: int) -> float:
    """Return the result of `predict`, or else the arm's score. Overwrites `scores`."""
    call_entry(handle[0], PREDICT, handle[1], round_input, arm, 0.0)
    if np.isnan(round_input.scores[arm]):
        call_kernel(handle, SCORE, round_input)
    return round_input.scores[arm]


@cache
def _compile_entry(rules: Rules, state_type: Any, digest: str) -> Any:
    """`digest` is in the cache key, since a notebook can redefine what the kernels reference."""
    bindings = {f"_{name}": function for name, function in rules._asdict().items()}
    signature = types.int64(*ENTRY_SIGNATURE)
    return compile_for_c(_dispatch_operation, signature, _STATE_TYPE=state_type, **bindings)


# `_compile_entry` binds these for each agent.
_STATE_TYPE: Any = types.none
_choose: Any = None
_learn: Any = None
_score: Any = None
_probabilities: Any = None
_cancel: Any = None
_end_episode: Any = None
_predict: Any = None


def _dispatch_operation(
    operation: int, state_address: int, round_address: int, action: int, reward: float
) -> int:
    state, round_input = (
        load_struct(state_address, _STATE_TYPE),
        load_struct(round_address, ROUND_TYPE),
    )
    if operation == CHOOSE:
        return _choose(state, round_input)
    if operation == LEARN:
        _learn(state, round_input, action, reward)
    elif operation == SCORE:
        _score(state, round_input)
    elif operation == PROBABILITIES:
        _probabilities(state, round_input)
    elif operation == PREDICT:
        round_input.scores[action] = _predict(state, round_input, action)
    elif operation == END_EPISODE:
        _end_episode(state, round_input, action != 0)
    else:
        _cancel(state, round_input)
    return 0
