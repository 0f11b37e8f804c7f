"""`gorthaur replay`."""

import math
import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import typer

from gorthaur_gym.cli.app import app, create_console, print_table
from gorthaur_gym.cli.dataset_options import add_options
from gorthaur_gym.core.registry import make_agent
from gorthaur_gym.core.validation import check_count
from gorthaur_gym.tabular.paths import split_names

# The options of `read_log`: a type and the help text.
_READ_OPTIONS: dict[str, tuple[Any, ...]] = {
    "column_names": (str, "All column names of a file without a header, as in item,click,prob."),
    "action": (str, "Column of logged actions (items)."),
    "reward": (str, "Column of rewards, from 0 to 1."),
    "propensity": (str, "Column of the logged action's probability."),
    "uniform": (bool, "Declare the logging policy uniformly random."),
    "time": (str, "Column of timestamps or sequence numbers."),
    "user": (str, "Column of user ids."),
    "slate": (str, "Column of slate ids; one row per position."),
    "position": (str, "Column of positions in the slate."),
    "marginal": (bool, "Propensities are not conditional on earlier slots."),
    "available": (str, "Column that lists the available items."),
    "unavailable": (str, "Column that lists the excluded items."),
    "lifetimes": (str, "File of item, available_from and available_until."),
    "items": (str, "File with one row per item, which provides arm features and titles."),
    "items_key": (str, "Id column of the items file, if its name differs."),
    "items_column_names": (str, "All column names of an items file without a header."),
    "unlisted": (str, "Items not in the items file: error (default) or missing."),
    "shuffle": (bool, "Shuffle the rows."),
    "context": (list[str], "Context columns, as in city,age. Default: all other columns."),
    "ignore": (list[str], "Columns to exclude from the features."),
    "categorical": (list[str], "Columns to encode as categorical."),
    "tags": (list[str], "Columns of tag lists."),
    "bins": (int, "Maximum number of bins for a numeric column. Default: 4."),
    "numeric_encoding": (str, "Encoding of numbers and dates: bins (default) or standardize."),
    "decimal": (str, "Decimal separator, . or , for ambiguous numbers such as 1,234."),
    "encoding": (str, "Code page of the text files, such as cp1251."),
    "arms": (str, "Action label of each arm: a,b,c or 1..18."),
    "encoder": (str, "File of a saved context encoder."),
    "ontology": (str, "File of the context's ontology."),
}


@app.command("replay")
@partial(add_options, parameter_name="read_options", definitions=_READ_OPTIONS)
def replay_log(
    log: Annotated[str, typer.Argument(help="CSV, Parquet or Excel file, or a DecisionLog.")],
    agents: Annotated[
        list[str], typer.Argument(help="Names, FILE.agent, or frozen:agent=FILE.agent.")
    ],
    train: Annotated[
        float, typer.Option(help="Fraction of the log to train on; agents are then frozen.")
    ] = 0,
    seeds: Annotated[int, typer.Option(help="Runs per learning agent.")] = 5,
    seed: Annotated[int, typer.Option(help="First seed.")] = 0,
    click_model: Annotated[
        str | None, typer.Option(help="For slates: independent, position or cascade.")
    ] = None,
    examination: Annotated[
        str | None, typer.Option(help="Examination probability of each position, as in 1,0.6.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
    *,
    read_options: dict[str, Any],
) -> None:
    """Estimate agents' mean reward from logged feedback (off-policy evaluation)."""
    from gorthaur_gym.offline.events import read_log
    from gorthaur_gym.offline.replay import replay
    from gorthaur_gym.offline.stored_decisions import is_decision_log_path

    agent_instances = [make_agent(agent) for agent in agents]
    parsers: dict[str, Callable[[Any], object]] = {
        **dict.fromkeys(("column_names", "items_column_names"), split_names),
        **dict.fromkeys(("context", "ignore", "categorical", "tags"), _split_items),
        "arms": _parse_arms,
    }
    for name in parsers.keys() & read_options:
        read_options[name] = parsers[name](read_options[name])
    events = None if is_decision_log_path(log) else read_log(log, **read_options)
    table = replay(
        events or log,
        agent_instances,
        train=train,
        seeds=seeds,
        seed=seed,
        click_model=click_model,
        examination=None if examination is None else _parse_probabilities(examination),
        **({} if events else read_options),
    )
    if as_json:
        print(table.to_json(orient="records", indent=2, double_precision=15))
        return
    if events:
        _print_log_summary(events)
    _print_estimates(table)


def _split_items(texts: list[str]) -> list[str]:
    """Split comma-separated `texts`. An item that contains a comma must be double-quoted."""
    return [item for text in texts for item in split_names(text) if item]


def _parse_probabilities(text: str) -> list[float]:
    try:
        return [float(item) for item in _split_items([text])]
    except ValueError:
        raise ValueError(f"examination must list numbers, such as 1,0.6, not {text!r}") from None


def _parse_arms(text: str) -> list[Any]:
    from gorthaur_gym.offline.log import MAX_ARMS

    if match := re.fullmatch(r"(\d+)\.\.(\d+)", text):
        first, last = map(int, match.groups())
        check_count("the number of arms", last + 1 - first, 1, MAX_ARMS)
        return list(range(first, last + 1))
    return _split_items([text])


def _print_log_summary(events: Any) -> None:
    from gorthaur_gym.datasets.names import format_names
    from gorthaur_gym.offline.roles import OUTCOME_ROLES, TIME_ROLES

    output = create_console()
    size = f"{len(events.table):,} rounds {events.order}, {len(events.labels):,} actions"
    output.print(f"{events.source}: {size}", style="bold")
    roles = {"propensity": "declared uniform"} | events.roles
    if events.marginal or "slate" in roles:
        roles["propensity"] += " (marginal)" if events.marginal else " (given the earlier slots)"
    listed_roles = dict.fromkeys(
        role for role in (*OUTCOME_ROLES, *roles) if role not in TIME_ROLES
    )
    output.print("; ".join(f"{role}: {roles[role]}" for role in listed_roles))
    context = events.encoder.columns if events.encoder else events.context
    output.print(f"context: {format_names(context, 8) or '(none)'}")
    item_features = events.item_fields.get("arm_features")
    output.print(f"item features: {'(none)' if item_features is None else item_features.shape[1]}")
    for reason in dict.fromkeys(events.left_out.values()):
        columns = [name for name in events.left_out if events.left_out[name] == reason]
        output.print(f"excluded ({reason}): {format_names(columns, 3)}")


def _print_estimates(table: Any) -> None:
    # Click rates are small, so the logging policy's rate determines the number of decimals.
    precision = min(max(2 - math.floor(math.log10(table.high.iloc[0])), 3), 8)

    def format_estimate(value: float, low: float, high: float, sign: str = "") -> str:
        value_text, low_text, high_text = (f"{x:{sign}.{precision}f}" for x in (value, low, high))
        return f"{'-' if math.isnan(value) else value_text} ({low_text} to {high_text})"

    print_table(
        {
            "agent": row.agent,
            "estimator": row.estimator,
            **({"position": row.position} if "position" in table else {}),
            "accuracy (95% interval)": format_estimate(row.accuracy, row.low, row.high),
            "difference": ""
            if row.estimator == "observed"
            else format_estimate(row.difference, row.difference_low, row.difference_high, "+"),
            "effective size": round(row.effective_size),
            "rounds": row.rounds,
            "diversity": row.diversity,
        }
        for row in table.itertuples()
    )
    labels = table.agent + ", position " + table.position if "position" in table else table.agent
    for label, note in dict.fromkeys(zip(labels, table.note, strict=True)):
        if note:
            create_console().print(f"{label}: {note}")
