"""The SQLite format of a `DecisionLog`, and its conversion to a `Log`."""

import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gorthaur_gym.core.validation import CONTEXT_DTYPES, check_count
from gorthaur_gym.offline.log import NO_ACTION, Log
from gorthaur_gym.offline.masks import ArmSets

SUFFIXES = (".db", ".sqlite", ".sqlite3")
ARM_INDEX_DTYPE = np.dtype("<i4")
_APPLICATION_ID, _FORMAT_VERSION = 0x476F7274, 1

# Lists are JSON. A mask is stored as its available or its unavailable arms, whichever are fewer.
SCHEMA = f"""
PRAGMA journal_mode = WAL;
BEGIN IMMEDIATE;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {_FORMAT_VERSION};
CREATE TABLE IF NOT EXISTS problem (n_features INTEGER, context_type TEXT, feature_names TEXT);
CREATE TABLE IF NOT EXISTS arms (
    arm INTEGER PRIMARY KEY, name TEXT, features TEXT, categories TEXT);
CREATE TABLE IF NOT EXISTS lifetimes (arm INTEGER, start INTEGER, stop INTEGER);
CREATE INDEX IF NOT EXISTS open_lifetimes ON lifetimes (arm) WHERE stop IS NULL;
CREATE TABLE IF NOT EXISTS rounds (
    round INTEGER PRIMARY KEY, slate_size INTEGER, context BLOB, user_id TEXT,
    available BLOB, unavailable BLOB);
CREATE TABLE IF NOT EXISTS slots (
    ticket INTEGER PRIMARY KEY, round INTEGER, position INTEGER, action INTEGER, propensity REAL);
CREATE TABLE IF NOT EXISTS rewards (ticket INTEGER PRIMARY KEY, reward REAL);
COMMIT;
"""


def is_decision_log_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in SUFFIXES


def open_database(path: Path, *, create: bool) -> sqlite3.Connection:
    """Return a connection in autocommit mode. Raise `ValueError` for a file of another format."""
    if not (path.parent.is_dir() if create else path.is_file()):
        raise FileNotFoundError(f"there is no {'directory for' if create else 'file'} {path}")
    uri = f"{path.resolve().as_uri()}?mode={'rwc' if create else 'rw'}"
    connection = sqlite3.connect(
        uri, timeout=60, isolation_level=None, check_same_thread=False, uri=True
    )
    try:
        application_id, version, table_count = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_schema) "
            "FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if create and not table_count:
            connection.executescript(SCHEMA)
        elif application_id != _APPLICATION_ID:
            raise sqlite3.DatabaseError("it was not written by DecisionLog")
        elif version > _FORMAT_VERSION:
            raise sqlite3.DatabaseError(f"its format version {version} needs a newer gorthaur-gym")
    except sqlite3.DatabaseError as error:
        connection.close()
        raise ValueError(f"cannot open {path}: {error}") from None
    return connection


def read_decision_log(path: str | os.PathLike[str], slate_size: int | None = None) -> Log:
    """Return a snapshot of a `DecisionLog`'s file; see `DecisionLog.read_rounds`."""
    if slate_size is not None:
        check_count("slate_size", slate_size)
    with closing(open_database(Path(path).expanduser(), create=False)) as connection:
        try:
            connection.execute("BEGIN")
            return _read_log(connection, slate_size and int(slate_size))
        except (sqlite3.DatabaseError, ValueError) as error:
            raise ValueError(f"cannot evaluate {path}: {error}") from None


def _read_log(connection: sqlite3.Connection, slate_size: int | None) -> Log:
    rounds = connection.execute(
        "SELECT round, slate_size, context, user_id, available, unavailable FROM rounds "
        "WHERE slate_size >= ? ORDER BY round",
        [slate_size or 1],
    ).fetchall()
    if not rounds:
        raise ValueError(f"it has no round with at least {slate_size or 1} slots")
    round_ids, sizes, contexts, user_ids, available, unavailable = zip(*rounds, strict=True)
    is_logged = np.arange(slate_size or max(sizes)) < np.array(sizes)[:, None]
    slots = connection.execute(
        "SELECT action, coalesce(reward, 0), coalesce(propensity, -1) "
        "FROM slots JOIN rounds USING (round) LEFT JOIN rewards USING (ticket) "
        "WHERE position < ? AND slate_size >= ? ORDER BY round, position",
        [is_logged.shape[1], slate_size or 1],
    )
    values = np.full((3, *is_logged.shape), float(NO_ACTION))
    values[:, is_logged] = np.fromiter(slots, (float, 3)).T
    actions, rewards, propensities = values[..., 0] if is_logged.shape[1] == 1 else values
    if missing_count := np.count_nonzero(values[2, is_logged] < 0):
        raise ValueError(
            f"{missing_count:,} of its decisions have no propensity; serve an agent that reports "
            "probabilities, such as SquareCB(agent)"
        )
    _, context_type, feature_names = connection.execute("SELECT * FROM problem").fetchone()
    arms = connection.execute("SELECT name, features, categories FROM arms ORDER BY arm")
    names, features, categories = zip(*arms, strict=True)
    query = "SELECT arm, start, coalesce(stop, ?) FROM lifetimes"
    lifetimes = np.array(connection.execute(query, [round_ids[-1] + 1]).fetchall())
    lifetimes[:, 1:] = np.searchsorted(round_ids, lifetimes[:, 1:])
    is_constant = len(lifetimes) == len(names) and (lifetimes[:, 1:] == (0, len(rounds))).all()
    context_dtype = CONTEXT_DTYPES[context_type].newbyteorder("<")
    return Log(
        np.frombuffer(b"".join(contexts), context_dtype).reshape(len(rounds), -1),
        actions,
        rewards,
        propensities,
        n_arms=len(names),
        available=_decode_arm_sets(available, len(names), np.arange(len(names))),
        unavailable=_decode_arm_sets(unavailable, len(names), np.arange(0)),
        lifetimes=None if is_constant else lifetimes,
        context_type=context_type,
        user_ids=None if set(user_ids) == {None} else user_ids,
        arm_features=None if None in features else list(map(json.loads, features)),
        arm_categories=None if None in categories else list(map(json.loads, categories)),
        arm_names=names if any(names) else (),
        feature_names=tuple(json.loads(feature_names)),
    )


def _decode_arm_sets(blobs: tuple[Any, ...], arm_count: int, default: Any) -> ArmSets | None:
    """Return the arms in `blobs`, with `default` for a round without one."""
    codes, distinct_blobs = pd.factorize(np.array(blobs, object))
    if not len(distinct_blobs):
        return None
    sets = [default, *(np.frombuffer(blob, ARM_INDEX_DTYPE) for blob in distinct_blobs)]
    return ArmSets.create(sets, codes + 1, arm_count)
