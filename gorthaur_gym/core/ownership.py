"""Copy-on-write for agent objects that are used both in a portfolio and elsewhere.

A portfolio uses the member objects that it is given. Before anything else resets one of them, the
portfolio replaces it with a copy, and so keeps its training.
"""

from typing import Any, Protocol
from weakref import WeakValueDictionary


class Owner(Protocol):
    def _detach_member(self, member: Any) -> None:
        """Replace `member`, if it is still a member, with a copy."""


_OWNERS_BY_MEMBER_ID: WeakValueDictionary[int, Owner] = WeakValueDictionary()


def set_owner(member: Any, owner: Owner) -> None:
    _OWNERS_BY_MEMBER_ID[id(member)] = owner


def release_agent(agent: Any, requester: Owner | None = None) -> bool:
    """Detach `agent` from its owner, unless that is `requester`, before its state is replaced.

    Return whether it had such an owner.
    """
    owner = _OWNERS_BY_MEMBER_ID.pop(id(agent), None)
    if owner is None or owner is requester:
        return False
    owner._detach_member(agent)
    return True
