"""Alignment of a log's actions and columns with each agent's arm and feature indices.

An untrained agent accepts any indexing. A trained agent has a fixed one, which the log must match
unambiguously.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gorthaur_gym.core.agent import Agent, Problem, get_label
from gorthaur_gym.core.capabilities import get_capabilities
from gorthaur_gym.core.training import get_training_problems, iterate_nested_agents
from gorthaur_gym.core.validation import check_size
from gorthaur_gym.datasets.alignment import apply_trained_encoder, get_explicit_names
from gorthaur_gym.datasets.arguments import as_ontology
from gorthaur_gym.datasets.matrices import scatter_columns
from gorthaur_gym.datasets.names import format_names, match_names
from gorthaur_gym.encoding import CONSTANT_FEATURE
from gorthaur_gym.encoding.encoder import Encoder
from gorthaur_gym.offline.events import Events
from gorthaur_gym.offline.log import ARM_FIELDS, MAX_ARMS, NO_ACTION, Log
from gorthaur_gym.offline.roles import OUTCOME_ROLES
from gorthaur_gym.tabular.columns import (
    factorize_column,
    get_natural_sort_key,
    parse_distinct_numbers,
    parse_numbers,
)
from gorthaur_gym.tabular.text import normalize_name

_ARMS_HINT = "set arms to the action label of each arm"


class AgentSchema(NamedTuple):
    """The arms and features of a trained agent. Any of the fields may be unknown."""

    n_arms: int | None = None
    n_features: int | None = None
    arm_names: tuple[str, ...] = ()
    feature_names: tuple[str, ...] = ()
    encoder: Encoder | None = None
    context_type: str | None = None


class _AlignmentError(Exception):
    """The log does not match an agent's schema."""


def align_logs(
    source: Events | Log, agents: Sequence[Agent], titles: Sequence[str] = ()
) -> list[Log]:
    """Return a `Log` for each agent. Agents with equal schemas share one instance.

    `titles` are alternative names for the arms of a `Log`.
    """
    schemas: list[AgentSchema | None] = []
    logs: list[Log] = []
    for agent in agents:
        try:
            if (schema := _infer_schema(agent)) in schemas:
                logs.append(logs[schemas.index(schema)])
            elif isinstance(source, Log):
                logs.append(_reorder_log(source, schema or AgentSchema(), titles))
            else:
                logs.append(_build_log(source, schema))
        except _AlignmentError as error:
            name = source.source if isinstance(source, Events) else "the log"
            raise ValueError(f"{get_label(agent)} is incompatible with {name}: {error}") from None
        schemas.append(schema)
    return logs


def _build_log(events: Events, schema: AgentSchema | None) -> Log:
    indices, arm_count = _align_arms(events, schema)
    options = _renumber_arms(events, indices, arm_count)
    item_indices = np.arange(arm_count) if events.arms else indices
    options |= _renumber_matrices(events.item_fields, item_indices, arm_count)
    for name in ("rewards", "propensities", "user_ids", "marginal", "positions"):
        options[name] = getattr(events, name)
    if schema is not None:
        return Log(_align_contexts(events, schema), **options)
    contexts, feature_names = _build_default_contexts(events)
    ontology = as_ontology(events.options.ontology)
    ontology = ontology and ontology.with_features(feature_names)
    return Log(contexts, ontology=ontology, arm_names=events.arms or events.labels, **options)


def _reorder_log(log: Log, schema: AgentSchema, titles: Sequence[str]) -> Log:
    """Return `log` with the arms and features of `schema`, which match by name or else by index."""
    changes: dict[str, Any] = {}
    names, arm_count = get_explicit_names("arm", log.arm_names), schema.n_arms or log.n_arms
    indices = _match_titles(titles, schema)
    if indices is None and names and schema.arm_names not in ((), names):
        names, known_names = map(_fill_empty_names, (names, schema.arm_names))
        indices = _find_arm_indices(names, known_names, "its arms", "add it with add_arms")
    if indices is None and arm_count > log.n_arms:
        indices = np.arange(log.n_arms)
    if indices is not None:
        changes = _renumber_arms(log, indices, arm_count) | {"arm_names": schema.arm_names}
        changes |= _renumber_matrices(vars(log), indices, arm_count)
    names = get_explicit_names("feature", log.feature_names)
    if names and schema.feature_names not in ((), names):
        columns = match_names(schema.feature_names, names)
        is_constant = schema.feature_names == (CONSTANT_FEATURE,)
        if (columns < 0).any() and not is_constant:
            raise _AlignmentError(
                f"it was trained on the features {format_names(schema.feature_names)}, "
                f"but the log has {format_names(names)}"
            )
        contexts = None if is_constant else log.contexts[:, columns]
        changes |= {"contexts": contexts, "feature_names": schema.feature_names}
        changes |= {"context_type": None, "ontology": None}
    return replace(log, **changes) if changes else log


def _fill_empty_names(arm_names: Sequence[str]) -> tuple[str, ...]:
    return tuple(name or f"arm {index}" for index, name in enumerate(arm_names))


def _renumber_arms(
    source: Events | Log, new_indices: NDArray[np.intp], arm_count: int
) -> dict[str, Any]:
    """Return the arguments of a `Log` in which arm i of `source` is arm `new_indices[i]`."""
    options = source.masks.renumber_arms(new_indices, arm_count).get_constraints()
    actions = np.where(source.actions == NO_ACTION, NO_ACTION, new_indices[source.actions])
    return options | {"actions": actions, "n_arms": arm_count}


def _renumber_matrices(
    fields: dict[str, Any], new_indices: NDArray[np.intp], arm_count: int
) -> dict[str, Any]:
    """Return the per-arm matrices among `fields`, with row i moved to `new_indices[i]`."""
    return {
        name: scatter_columns(fields[name].T, new_indices, arm_count).T
        for name in ARM_FIELDS
        if fields.get(name) is not None
    }


def _match_titles(titles: Sequence[str], schema: AgentSchema) -> NDArray[np.intp] | None:
    """Return the arm index of each title, or None unless each names a different arm."""
    indices = match_names(titles, schema.arm_names)
    return indices if 0 < len(titles) == len(set(indices.tolist()) - {-1}) else None


def _infer_schema(agent: Any) -> AgentSchema | None:
    """Return the schema that the trained parts of `agent` share, or None if it is untrained."""
    problems = get_training_problems(agent) or _iterate_undeclared_problems(agent)
    schemas = list(map(_build_schema, problems))
    schemas = [schema for schema in schemas if schema.n_arms] or schemas
    if any(schema != schemas[0] for schema in schemas):
        raise _AlignmentError("its members were trained on different arms or features")
    return schemas[0] if schemas else None


def _iterate_undeclared_problems(agent: Agent) -> Iterator[Problem | None]:
    """Yield the problem of each fixed policy in `agent`, which may have no trained state."""
    for part in iterate_nested_agents(agent):
        inner = getattr(part, "original", part)
        if inner is not part or get_capabilities(part).is_frozen:
            if isinstance(problem := getattr(inner, "problem", None), Problem):
                yield problem
            # An untrained built-in agent accepts any indexing.
            elif not get_capabilities(inner).has_decisions:
                yield None


def _build_schema(problem: Problem | None) -> AgentSchema:
    if problem is None:
        return AgentSchema()
    return AgentSchema(
        problem.n_arms,
        problem.n_features,
        get_explicit_names("arm", problem.arm_names),
        get_explicit_names("feature", problem.feature_names),
        problem.encoder,
        problem.context_type,
    )


def _align_arms(events: Events, schema: AgentSchema | None) -> tuple[NDArray[np.intp], int]:
    """Return the arm index of each action label, and the number of arms."""
    labels, arms = events.labels, events.arms
    if arms is not None:
        if schema and schema.n_arms not in (None, len(arms)):
            raise _AlignmentError(f"it has {schema.n_arms:,} arms, but arms lists {len(arms):,}")
        if schema and _has_different_order(arms, schema.arm_names):
            raise _AlignmentError("arms lists the agent's arm names in another order")
        return _find_arm_indices(labels, arms, "arms"), len(arms)
    if schema is None:
        return np.arange(len(labels)), len(labels)

    indices = _match_titles(events.item_fields.get("arm_names", ()), schema)
    if indices is None:
        indices = _parse_arm_indices(labels, schema)
    if indices is not None:
        return indices, schema.n_arms or int(indices.max()) + 1
    if schema.arm_names:
        return _find_arm_indices(labels, schema.arm_names, "its arms"), len(schema.arm_names)
    last_index = schema.n_arms - 1 if schema.n_arms else "n_arms - 1"
    raise _AlignmentError(
        f"its arms have only indices, from 0 to {last_index}, "
        f"but the actions are {format_names(labels)}; {_ARMS_HINT}"
    )


def _parse_arm_indices(labels: list[str], schema: AgentSchema) -> NDArray[np.intp] | None:
    """Return `labels` as arm indices, or None if they could be ids or one-based indices."""
    if not all(re.fullmatch(r"(0|[1-9][0-9]{0,5})([.,]0+)?", label) for label in labels):
        return None
    indices = np.array([int(re.split("[.,]", label)[0]) for label in labels])
    if indices.min() != 0 or indices.max() >= (schema.n_arms or MAX_ARMS):
        return None
    has_numeric_names = any(map(str.isdigit, schema.arm_names))
    if schema.arm_names and (has_numeric_names or indices.max() + 1 != schema.n_arms):
        return None
    return indices


def _has_different_order(arms: list[str], arm_names: Sequence[str]) -> bool:
    """Return whether `arms` lists one of an agent's `arm_names` at a different index."""
    indices = match_names(arms, arm_names)
    if (indices < 0).any() and all(map(str.isdigit, arms)):
        return False  # a renumbering, such as 0, 1, 2 for the arms named 1, 2, 3
    return bool(((indices >= 0) & (indices != np.arange(len(arms)))).any())


def _find_arm_indices(
    labels: Sequence[str], arm_names: Sequence[str], description: str, hint: str = _ARMS_HINT
) -> NDArray[np.intp]:
    indices = match_names(labels, arm_names)
    if unmatched := [labels[index] for index in np.flatnonzero(indices < 0).tolist()]:
        cause = (
            f"some of {description} have the same name"
            if set(unmatched) & set(arm_names)
            else f"the action {format_names(unmatched)} is not among {description} "
            f"({format_names(arm_names)})"
        )
        raise _AlignmentError(f"{cause}; {hint}")
    return indices


def _build_default_contexts(events: Events) -> tuple[NDArray[Any], Sequence[str]]:
    """Return the contexts and feature names for an untrained agent.

    A binary column is one feature, and the other columns are encoded by a new `Encoder`.
    """
    if events.encoder:
        return _apply_encoder(events, events.encoder), events.encoder.feature_names
    columns = sorted(events.context, key=get_natural_sort_key)
    options = events.options
    categorical, tags = (
        [name for name in columns if name in names] for names in (options.categorical, options.tags)
    )
    binary = [
        name for name in columns if name not in categorical + tags and _is_binary(events, name)
    ]
    if binary == columns:
        return _read_columns(events, binary), binary or [CONSTANT_FEATURE]
    table = events.table[[name for name in columns if name not in binary]]
    encoder = Encoder.fit(
        table,
        bins=options.bins,
        numeric_encoding=options.numeric_encoding,
        categorical=categorical,
        tags=tags,
    )
    contexts = np.hstack([_read_columns(events, binary), encoder.apply(table)])
    return contexts, [*binary, *encoder.feature_names]


def _align_contexts(events: Events, schema: AgentSchema) -> NDArray[Any] | None:
    """Return the contexts in the feature order of `schema`, or None for a constant context."""
    names, encoder = schema.feature_names, events.encoder or schema.encoder
    if names == (CONSTANT_FEATURE,):
        return None
    columns = {normalize_name(column): column for column in _list_candidate_columns(events)}
    is_real = schema.context_type == "real"
    # A standardized feature has the name of its column, whose values still need encoding.
    is_standardized = encoder is not None and encoder.context_type == "real"
    if is_standardized and schema.context_type == "binary":
        raise _AlignmentError(
            "it was trained on binary contexts, but the encoder's are real-valued"
        )
    if names and not is_standardized and all(normalize_name(name) in columns for name in names):
        return _read_columns(events, [columns[normalize_name(name)] for name in names], is_real)
    if encoder:
        if names not in ((), encoder.feature_names):
            raise _AlignmentError("its training features differ from the encoder's features")
        contexts = _apply_encoder(events, encoder)
    else:
        contexts = _read_columns(events, _infer_column_order(events, schema), is_real)
    feature_count = max(contexts.shape[1], 1)
    if schema.n_features not in (None, feature_count):
        raise _AlignmentError(
            f"it has {schema.n_features:,} features, but the log has {feature_count:,}"
        )
    return contexts


def _list_candidate_columns(events: Events) -> list[str]:
    """Return the columns available to a trained agent, which include the excluded ones."""
    return events.context + list(events.left_out)


def _infer_column_order(events: Events, schema: AgentSchema) -> list[str]:
    """Return the explicit context columns, or else the numbered columns x0, x1... in order."""
    if events.is_context_explicit:
        return events.context
    columns = sorted(_list_candidate_columns(events), key=get_natural_sort_key)
    if schema.feature_names:
        expected = f"the features {format_names(schema.feature_names)}"
    else:
        expected = "unnamed features"
        if not events.context and schema.n_features in (None, 1):
            return []
        numbered = [column for column in columns if column[-1].isdigit()]
        prefixes = {re.sub(r"\d+$", "", normalize_name(column)) for column in numbered}
        if len(prefixes) == 1 and (schema.n_features or set(events.context) <= set(numbered)):
            return numbered
    raise _AlignmentError(
        f"it was trained on {expected}, but the log has the columns "
        f"{format_names(columns) or '(none)'}; set context to its features in their order, "
        "or encoder to their Encoder"
    )


def _apply_encoder(events: Events, encoder: Encoder) -> NDArray[Any]:
    outcomes = [column for role, column in events.roles.items() if role in OUTCOME_ROLES]
    available = set(map(normalize_name, events.table.columns)) - set(map(normalize_name, outcomes))
    if missing := [column for column in encoder.columns if normalize_name(column) not in available]:
        raise _AlignmentError(
            f"the log's context is missing the column {format_names(missing, 12)}"
        )
    try:
        return apply_trained_encoder(encoder, events.table)
    except ValueError as error:
        raise _AlignmentError(error) from None


def _is_binary(events: Events, column: str) -> bool:
    texts = factorize_column(events.table, column)[1]
    return len(texts) <= 4 and bool(
        np.isin(parse_distinct_numbers(events.table, column), (0, 1)).all()
    )


def _read_columns(events: Events, columns: list[str], is_real: bool = False) -> NDArray[Any]:
    shape, dtype = (len(events.table), len(columns)), np.dtype(float if is_real else np.int8)
    check_size("the log's contexts", dtype.itemsize * shape[0] * shape[1])
    matrix = np.empty(shape, dtype, order="F")  # filled by column; `Log` copies it to C order
    for index, column in enumerate(columns):
        if not (is_real or _is_binary(events, column)):
            raise _AlignmentError(
                f"{column} must contain only 0 and 1 for an agent with binary contexts; "
                "set encoder to encode it"
            )
        matrix[:, index] = parse_numbers(events.table, column)
    return matrix
