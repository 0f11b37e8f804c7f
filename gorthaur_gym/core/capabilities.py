"""What an agent supports beyond `reset`, `act` and `observe`."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Capabilities:
    """The optional parts of the agent protocol, declared as an agent's `capabilities`.

    Attributes:
        learns_from_others: It accepts feedback for actions that another policy chose.
        plays_best_score: `act` always returns an arm with the highest of `scores`.
        uses_user_id: `act`, `observe` and `scores` accept the keyword `user_id`.
        uses_warm_start_data: `reset` reads `Problem.warm_start_data`.
        is_frozen: Rewards do not change it.
        is_compiled: Compiled code may call its `runtime` instead of `act` and `observe`.
        has_decisions: `decide` and `decide_slate` are equivalent to `act`, and `observe` accepts
            their results.
        has_scores: It has `scores`.
        has_probabilities: It has `probabilities`, which describes its `act` or raises
            `NotImplementedError`.
        has_state: It has `get_state` and `set_state`.
        can_reseed: It has `reseed`.
        can_add_arms: It has `add_arms`, and its model supports that.
        can_retire_arms: It has `retire_arms`.
        can_withdraw: It has `withdraw`.
        can_end_episode: It has `end_episode`.
        member_names: The labels of its members. With any, `last_member` is the index of the one
            that chose the last action.
        diversity_target: The minimum diversity that it aims for.
        metric_targets: Its maximum "gini", and its minimum "intra_list_diversity" and
            "user_diversity". Each key is optional.
    """

    learns_from_others: bool = True
    plays_best_score: bool = False
    uses_user_id: bool = False
    uses_warm_start_data: bool = False
    is_frozen: bool = False
    is_compiled: bool = False
    has_decisions: bool = False
    has_scores: bool = False
    has_probabilities: bool = False
    has_state: bool = False
    can_reseed: bool = False
    can_add_arms: bool = False
    can_retire_arms: bool = False
    can_withdraw: bool = False
    can_end_episode: bool = False
    member_names: tuple[str, ...] = ()
    diversity_target: float | None = None
    metric_targets: dict[str, float] = field(default_factory=dict, hash=False)


def get_capabilities(agent: Any) -> Capabilities:
    """Return the capabilities that `agent` declares, or else those that its attributes imply."""
    declared = getattr(type(agent), "capabilities", None) and agent.capabilities
    return declared if isinstance(declared, Capabilities) else infer_capabilities(agent)


def infer_capabilities(agent: Any) -> Capabilities:
    """Return the capabilities that follow from the optional attributes of the agent protocol."""

    def has_method(name: str) -> bool:
        return callable(getattr(agent, name, None))

    return Capabilities(
        learns_from_others=bool(getattr(agent, "learns_from_others", True)),
        plays_best_score=bool(getattr(agent, "plays_best_score", False)),
        uses_user_id=bool(getattr(agent, "uses_user_id", False)),
        uses_warm_start_data=bool(getattr(agent, "uses_warm_start_data", False)),
        is_frozen=bool(getattr(agent, "is_frozen", False)),
        has_scores=has_method("scores"),
        has_probabilities=has_method("probabilities"),
        has_state=has_method("get_state") and has_method("set_state"),
        can_reseed=has_method("reseed"),
        can_add_arms=has_method("add_arms"),
        can_retire_arms=has_method("retire_arms"),
        can_end_episode=has_method("end_episode"),
        can_withdraw=has_method("withdraw"),
        member_names=tuple(getattr(agent, "member_names", ())),
        diversity_target=getattr(agent, "diversity_target", None),
        metric_targets=dict(getattr(agent, "metric_targets", None) or {}),
    )
