"""The results format: one Parquet row per run."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

RunRow = dict[str, Any]  # values by column of `SCHEMA`; an absent column is null
RunKey = tuple[str, str, int]  # environment key, agent key, seed

FORMAT_VERSION = 3
CURVE_METRICS = ("accuracy", "diversity", "window_accuracy", "window_diversity")
RANKING_COLUMNS = ("primary_metric", "metric_definitions", "user_residuals")

_STRING, _INTEGER, _FLOAT = pa.string(), pa.int64(), pa.float64()
_MEMBER = pa.struct(
    {"member": _STRING, "share": _FLOAT, "accuracy": _FLOAT, "diversity": _FLOAT}
    | {"weight": _FLOAT}  # added in format 3
)
_PHASE = pa.struct(
    dict.fromkeys(["phase", "start", "rounds"], _INTEGER)
    | dict.fromkeys(["accuracy", "diversity", "rounds_to_recover"], _FLOAT)
)
_TRIAL = pa.struct(
    {"trial": _INTEGER, "settings": _STRING, "value": _FLOAT, "target_shortfall": _FLOAT}
    | {"is_best": pa.bool_(), "seconds": _FLOAT, "error": _STRING}
    | {"confirmed_value": _FLOAT, "p": _FLOAT}  # added in format 3
)
SCHEMA = pa.schema(
    {
        **dict.fromkeys(["env", "agent", "env_key", "agent_key"], _STRING),
        **dict.fromkeys(["seed", "rounds", "n_arms"], _INTEGER),
        "simulated": pa.bool_(),
        "seconds": _FLOAT,
        "figures": pa.map_(_STRING, _FLOAT),  # the metrics of `Result.summary()`
        "words": pa.map_(_STRING, _STRING),  # its text fields
        "marks": pa.list_(_INTEGER),  # change points
        **dict.fromkeys(["pulls", "curve_round"], pa.list_(_INTEGER)),
        **{f"curve_{name}": pa.list_(_FLOAT) for name in CURVE_METRICS},
        "phases": pa.list_(_PHASE),
        "members": pa.list_(_MEMBER),
        "member_shares": pa.list_(pa.float32()),  # a flattened (members, points) array
        **dict.fromkeys(["engine", "checksum", "env_settings", "agent_settings"], _STRING),
        **dict.fromkeys(["versions", "error", "traceback"], _STRING),
        # Added in format 2.
        "revision": _INTEGER,
        **dict.fromkeys(["outcome_digest", "input_files"], _STRING),
        "episode_hits": pa.list_(_FLOAT),  # `Result.hits_by_round`
        "arm_names": pa.list_(_STRING),  # in a command's first row for each environment
        "tuned_settings": _STRING,
        "trials": pa.list_(_TRIAL),  # of the tuning that preceded the run
        # Added in format 3.
        "member_weights": pa.list_(pa.float32()),  # like "member_shares"; empty except for a stack
        **dict.fromkeys(RANKING_COLUMNS, _STRING),
        "unavailable_arms": pa.list_(_INTEGER),  # those that count in no metric
        "curve_timestamp": pa.list_(_FLOAT),  # only for a history with calendar times
    },
    metadata={"gorthaur-results": str(FORMAT_VERSION)},
)


def build_table(rows: list[RunRow]) -> pa.Table:
    return pa.Table.from_pylist(rows, SCHEMA)


def iterate_columns(records: pa.Table, *names: str) -> Iterator[Any]:
    """Yield a tuple of the named columns' values for each row."""
    return zip(*(records[name].to_pylist() for name in names), strict=True)


def migrate_table(records: pa.Table) -> pa.Table:
    """Convert the rows of any supported format to `SCHEMA`."""
    records = pa.concat_tables([SCHEMA.empty_table(), records], promote_options="permissive")
    index = SCHEMA.get_field_index("revision")
    return records.set_column(index, "revision", records["revision"].fill_null(0)).cast(SCHEMA)
