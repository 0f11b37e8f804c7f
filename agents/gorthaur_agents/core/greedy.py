"""The kernels of an agent that plays the highest of its scores."""

from collections.abc import Callable
from typing import Any

from gorthaur_agents.core.picking import write_greedy_probabilities
from gorthaur_agents.core.slate_scores import load_scores, pick_from_slate_scores, resume_slate
from gorthaur_gym.compiled.jit import kernel
from gorthaur_gym.compiled.round import Round


def make_greedy_kernels(
    score: Callable[[Any, Round], None],
) -> tuple[Callable[[Any, Round], int], Callable[[Any, Round], None]]:
    """Return the `choose` and `probabilities` kernels for a state with `picker` and `slate_scores`.

    `choose` calls `score` once for all slots of a slate.
    """

    @kernel
    def choose(state: Any, round_input: Round) -> int:
        if not resume_slate(state.slate_scores, round_input):
            score(state, round_input)
            load_scores(state.slate_scores, round_input)
        return pick_from_slate_scores(state.picker, state.slate_scores, round_input)

    @kernel
    def write_probabilities(state: Any, round_input: Round) -> None:
        score(state, round_input)
        write_greedy_probabilities(state.picker, round_input)

    return choose, write_probabilities
