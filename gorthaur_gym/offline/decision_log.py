"""Recording served decisions and their late rewards, for off-policy evaluation."""

import json
import os
import sqlite3
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gorthaur_gym.core.agent import Agent, Problem
from gorthaur_gym.core.decisions import Decision, as_decision
from gorthaur_gym.core.locking import lock_agent
from gorthaur_gym.core.user_ids import UserId, hash_user_id, make_user_keywords
from gorthaur_gym.core.validation import as_arm, as_context, as_mask, as_reward
from gorthaur_gym.offline.log import Log
from gorthaur_gym.offline.stored_decisions import (
    ARM_INDEX_DTYPE,
    SUFFIXES,
    is_decision_log_path,
    open_database,
    read_decision_log,
)


class ServedAgent(Agent, Protocol):
    """An agent that keeps its problem and reports its decisions, as the built-in ones do."""

    @property
    def problem(self) -> Any: ...

    def decide_slate(self, *arguments: Any, **keywords: Any) -> list[Decision]: ...


class _Catalog(NamedTuple):
    """The state of the file before round `next_round`, which spares most rounds a query."""

    next_round: int
    problem: Problem | None
    arm_names: tuple[str, ...]
    is_active: NDArray[np.bool_]


class DecisionLog:
    """An SQLite file of served decisions, their rewards and the changes to the catalogue.

    Each call is one transaction, so a crash of the process loses no recorded call. Threads may
    share an instance, and processes may each open the same file.

    Args:
        path: A file that ends with .db, .sqlite or .sqlite3. An existing log is continued.

    Raises:
        ValueError: If `path` has another suffix, or is a file that `DecisionLog` did not write.
        FileNotFoundError: If the directory of `path` does not exist.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not is_decision_log_path(path):
            raise ValueError(f"path must end with {' or '.join(SUFFIXES)}, not {path!r}")
        self.path = Path(path).expanduser().absolute()
        self._connection, self._lock = open_database(self.path, create=True), threading.Lock()
        self._connection.execute("PRAGMA synchronous = NORMAL")
        self._catalog = _Catalog(-1, None, (), np.zeros(0, bool))

    def decide_slate(
        self,
        agent: ServedAgent,
        context: ArrayLike,
        n: int = 1,
        mask: ArrayLike | None = None,
        *,
        user_id: UserId | None = None,
    ) -> list[Decision]:
        """Call `agent.decide_slate`, and record its decisions before its arms can change.

        Args:
            agent: An agent with `decide_slate`, such as any built-in one, that has been reset.
            context: The round's feature vector.
            n: The number of slots.
            mask: 1 for each arm that the round allows. Default: all arms that are not retired.
            user_id: The id of the round's user.

        Returns:
            One decision for each slot, to pass to `record_reward`.

        Raises:
            ValueError: If the agent rejects an argument, or its features or arm names contradict
                those in the log.
        """
        with lock_agent(agent):
            decisions = agent.decide_slate(context, n, mask, **make_user_keywords(user_id))
            self.record_decisions(agent, context, decisions, mask, user_id=user_id)
        return decisions

    def record_decisions(
        self,
        agent: ServedAgent,
        context: ArrayLike,
        decisions: Decision | Sequence[Decision],
        mask: ArrayLike | None = None,
        *,
        user_id: UserId | None = None,
    ) -> None:
        """Record one round of `agent`, whose arms must not have changed since `decisions`.

        Args:
            agent: The agent that made the decisions.
            context: The context that the agent received.
            decisions: The result of the agent's `decide` or `decide_slate`.
            mask: The mask that the agent received.
            user_id: The user id that the agent received.

        Raises:
            ValueError: If an argument is invalid, a decision is already recorded, or the agent's
                features or arm names contradict those in the log. Nothing is then recorded.
        """
        problem = agent.problem
        slate = list(
            map(as_decision, [decisions] if isinstance(decisions, Decision) else decisions)
        )
        vector = as_context(context, problem.n_features, problem.context_type)
        hash_user_id(user_id)  # validates it
        is_active = _get_active_arms(agent)
        is_available = (
            is_active if mask is None else is_active & (as_mask(mask, problem.n_arms) == 1)
        )
        actions = [as_arm(decision.action, problem.n_arms) for decision in slate]
        if not (0 < len(set(actions)) == len(actions) and is_available[actions].all()):
            raise ValueError(f"decisions must have distinct available arms, not {actions}")
        values = (
            len(slate),
            vector.astype(vector.dtype.newbyteorder("<")).tobytes(),
            None if user_id is None else str(user_id),
            *((None, None) if mask is None else _encode_mask(is_available, is_active)),
        )
        with self._lock:
            self._connection.execute("BEGIN IMMEDIATE")
            with self._connection as connection:  # commits, or rolls back after an exception
                query = "SELECT coalesce(max(round) + 1, 0) FROM rounds"
                (index,) = connection.execute(query).fetchone()
                catalog = self._update_catalog(index, problem, is_active)
                connection.execute("INSERT INTO rounds VALUES (?, ?, ?, ?, ?, ?)", (index, *values))
                slots = [
                    (int(each.ticket), index, position, action, _as_float(each.probability))
                    for position, (each, action) in enumerate(zip(slate, actions, strict=True))
                ]
                try:
                    connection.executemany("INSERT INTO slots VALUES (?, ?, ?, ?, ?)", slots)
                except sqlite3.IntegrityError:
                    raise ValueError(f"{self.path} already has one of these decisions") from None
            self._catalog = catalog

    def record_reward(self, decision: Decision, reward: float) -> None:
        """Record the reward of `decision`, at any time. It replaces an earlier reward.

        Args:
            decision: A decision that this log has recorded.
            reward: A number from 0 to 1.

        Raises:
            ValueError: If `reward` is out of range.
        """
        values = int(as_decision(decision).ticket), as_reward(reward)
        with self._lock:
            self._connection.execute("INSERT OR REPLACE INTO rewards VALUES (?, ?)", values)

    def read_rounds(self, slate_size: int | None = None) -> Log:
        """Return the recorded rounds as a `Log`. A decision without a reward has the reward 0.

        Args:
            slate_size: Keep this many first slots, of the slates that have them. Default: all
                slots of all slates.

        Returns:
            A snapshot, which later calls do not change.

        Raises:
            ValueError: If the log has no such round, or a decision has no propensity.
        """
        return read_decision_log(self.path, slate_size)

    def close(self) -> None:
        """Close the file. A `with` statement does this at its end."""
        with self._lock:
            self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _update_catalog(self, index: int, problem: Problem, is_active: NDArray[Any]) -> _Catalog:
        """Record the arms that were added or retired before round `index`."""
        previous = self._catalog if self._catalog.next_round == index else self._read_catalog()
        names = previous.arm_names
        if problem is not previous.problem:
            self._record_features(problem)
            names = self._record_arms(problem, names)
        if not np.array_equal(is_active, previous.is_active):
            old, new = np.zeros((2, len(names)), bool)
            old[: len(previous.is_active)], new[: len(is_active)] = previous.is_active, is_active
            for statement, is_changed in (
                ("INSERT INTO lifetimes (start, arm) VALUES (?, ?)", new & ~old),
                ("UPDATE lifetimes SET stop = ? WHERE arm = ? AND stop IS NULL", old & ~new),
            ):
                arms = np.flatnonzero(is_changed).tolist()
                self._connection.executemany(statement, ((index, arm) for arm in arms))
        return _Catalog(index + 1, problem, names, is_active)

    def _read_catalog(self) -> _Catalog:
        execute = self._connection.execute
        names = tuple(name for (name,) in execute("SELECT name FROM arms ORDER BY arm"))
        is_active = np.zeros(len(names), bool)
        rows = execute("SELECT arm FROM lifetimes WHERE stop IS NULL")
        is_active[[arm for (arm,) in rows]] = True
        return _Catalog(-1, None, names, is_active)

    def _record_features(self, problem: Problem) -> None:
        values = problem.n_features, problem.context_type, json.dumps(list(problem.feature_names))
        stored = self._connection.execute("SELECT * FROM problem").fetchone()
        if stored is None:
            self._connection.execute("INSERT INTO problem VALUES (?, ?, ?)", values)
        elif stored != values:
            raise ValueError(
                f"the agent's features differ from the {stored[0]} {stored[1]} features of "
                f"{self.path}; start a new log"
            )

    def _record_arms(self, problem: Problem, stored_names: tuple[str, ...]) -> tuple[str, ...]:
        """Append the new arms of `problem`, and return the names of all recorded arms."""
        names = tuple(problem.arm_names) or ("",) * problem.n_arms
        if names[: len(stored_names)] != stored_names[: len(names)]:
            for arm, (name, stored) in enumerate(zip(names, stored_names, strict=False)):
                if name != stored:
                    raise ValueError(
                        f"arm {arm} is {name!r} for the agent, but {stored!r} in {self.path}; "
                        "after a restart, add the arms again in their original order"
                    )
        matrices = problem.arm_features, problem.arm_categories
        rows = (
            (arm, names[arm], *(_encode_row(matrix, arm) for matrix in matrices))
            for arm in range(len(stored_names), len(names))
        )
        self._connection.executemany("INSERT INTO arms VALUES (?, ?, ?, ?)", rows)
        return max(names, stored_names, key=len)


def _get_active_arms(agent: Any) -> NDArray[np.bool_]:
    is_active = np.ones(agent.problem.n_arms, bool)
    # A compiled agent's runtime has them as an array, which is faster than the agent's list.
    retired_arms = getattr(getattr(agent, "runtime", agent), "retired_arms", ())
    is_active[np.asarray(retired_arms, np.intp)] = False
    return is_active


def _encode_mask(is_available: NDArray[Any], is_active: NDArray[Any]) -> tuple[Any, Any]:
    """Return the available arms and None, or None and the masked arms if those are fewer."""
    available, masked = (
        np.flatnonzero(flags).astype(ARM_INDEX_DTYPE).tobytes()
        for flags in (is_available, is_active & ~is_available)
    )
    return (available, None) if len(available) < len(masked) else (None, masked or None)


def _encode_row(matrix: NDArray[Any] | None, row: int) -> str | None:
    return None if matrix is None else json.dumps(matrix[row].tolist())


def _as_float(value: float | None) -> float | None:
    return None if value is None else float(value)
