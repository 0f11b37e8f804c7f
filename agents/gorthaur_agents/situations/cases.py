"""The case base: impression counts and click rates for each past situation."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.core.context_index import (
    DEFAULT_MAX_KEYS,
    ContextIndex,
    ContextTable,
    allocate_table,
    find_slot,
    get_or_insert_slot,
)
from gorthaur_agents.core.state import Bounded
from gorthaur_agents.situations.similarity import (
    SEARCHED_CASE_COUNT,
    Situations,
    read_situation,
    store_situation,
    write_similarities,
)
from gorthaur_gym.compiled import Round, kernel
from gorthaur_gym.compiled.picking import TIE_TOLERANCE
from gorthaur_gym.compiled.round import Floats, Ints
from gorthaur_gym.core.agent import Problem
from gorthaur_gym.core.fields import Flag, IntegerRange, Probability
from gorthaur_gym.core.validation import MAX_BYTES, check_size
from gorthaur_gym.situations.ontology import Ontology


class Cases(NamedTuple):
    """A case is its situation's slot. Slots fill from 0 up, so a search covers those in use."""

    per_situation: bool  # otherwise case 0 counts every round
    prior_fraction: float
    case_index: ContextIndex
    situations: Situations
    impression_counts: Floats  # [case, arm]
    click_rates: Floats  # [case, arm]; 0 for an arm never shown
    total_impressions: Floats  # by case
    last_case: Ints  # scratch: the result of the last lookup

    def get_table(self, **extra_columns: Any) -> Any:
        """Return the saved form of the cases, with other arrays that are indexed by case."""
        columns: dict[str, Any] = extra_columns | {
            "impression_counts": Bounded(self.impression_counts),
            "click_rates": Bounded(self.click_rates, 0, 1),
            "total_impressions": Bounded(self.total_impressions),
            "concepts": Bounded(
                self.situations.concepts.T, 0, len(self.situations.trees.parents) - 1
            ),
            "has_feature": Bounded(self.situations.has_feature.T, 0, 1),
            "feature_counts": self.situations.sizes,
        }
        return ContextTable(self.case_index, columns) if self.per_situation else columns


@kernel
def look_up_case(cases: Cases, round_input: Round) -> int:
    """Return the case of the most similar situation, and write its click rates as the scores."""
    case = 0
    if cases.per_situation:
        case = find_slot(cases.case_index, read_situation(cases.situations, round_input))
        if case < 0:
            case = _find_nearest_case(cases, round_input, cases.case_index.size[0])
    click_rates = cases.click_rates[case]
    for arm in range(len(click_rates)):
        round_input.scores[arm] = click_rates[arm]
    cases.last_case[0] = case
    return case


@kernel
def write_click_rates(state: Any, round_input: Round) -> None:
    look_up_case(state.cases, round_input)


@kernel
def record_impression(
    cases: Cases, round_input: Round, action: int, reward: float
) -> tuple[int, bool]:
    """Update the situation's case. Return the case, and whether it is new."""
    case, is_new = 0, False
    if cases.per_situation:
        case_count, key = cases.case_index.size[0], read_situation(cases.situations, round_input)
        case, is_new = get_or_insert_slot(cases.case_index, key)
        if is_new:
            nearest = _find_nearest_case(cases, round_input, case_count)
            _initialize_case(cases, round_input, case, nearest)
    cases.total_impressions[case] += 1
    cases.impression_counts[case, action] += 1
    error = reward - cases.click_rates[case, action]
    cases.click_rates[case, action] += error / cases.impression_counts[case, action]
    return case, is_new


@kernel
def _find_nearest_case(cases: Cases, round_input: Round, case_count: int) -> int:
    """Return the most similar of the last cases. Ties go to the one with the most impressions."""
    first_case = max(case_count - SEARCHED_CASE_COUNT, 0)
    write_similarities(cases.situations, round_input, first_case, case_count)
    similarities, nearest, max_similarity = cases.situations.similarities, 0, -1.0
    impressions = cases.total_impressions[first_case:case_count]
    for index in range(len(impressions)):
        if similarities[index] >= max_similarity - TIE_TOLERANCE and (
            similarities[index] > max_similarity + TIE_TOLERANCE
            or impressions[index] > impressions[nearest]
        ):
            nearest, max_similarity = index, similarities[index]
    return first_case + nearest


@kernel
def _initialize_case(cases: Cases, round_input: Round, case: int, nearest: int) -> None:
    """Overwrite the slot `case` with a prior from the `nearest` case."""
    store_situation(cases.situations, round_input, case)
    cases.total_impressions[case] = cases.prior_fraction * cases.total_impressions[nearest]
    for arm in range(len(round_input.scores)):
        count = cases.prior_fraction * cases.impression_counts[nearest, arm]
        cases.impression_counts[case, arm] = count
        cases.click_rates[case, arm] = cases.click_rates[nearest, arm] if count > 0 else 0.0


@dataclass(eq=False)
class CaseAgent(CompiledAgent):
    """An agent whose state has `cases`.

    Situations need binary contexts. On a problem with episodes, whose contexts may include
    category counts, every positive value is an active feature.

    A known situation is a hash lookup, and a new one is compared with the last 4,096 cases. A case
    takes 16 bytes per arm and 1 per feature, and memory is taken only as cases are created.

    Args:
        use_ontology: Compare situations by the problem's ontology, if it has one.
        borrow: A new case starts with the nearest one's click rates, and this fraction of its
            impressions. With 0 it starts empty.
        max_cases: The capacity of the case base, which evicts the least recently updated case.
            Default: 1,048,576, or as many as fit in 4 GiB. More than 8 GiB is refused by `reset`.
    """

    _: KW_ONLY
    use_ontology: Flag = True
    borrow: Probability = 0.3
    max_cases: Annotated[int | None, IntegerRange(8, 10**9, optional=True)] = None

    supports_spare_arms = True
    supports_real_contexts = True  # only without situations, or with episodes

    def create_cases(self, problem: Problem, per_situation: bool = True) -> Cases:
        """@private Return an empty case base, which has a single case unless `per_situation`."""
        if per_situation and problem.context_type == "real" and problem.episode_length is None:
            raise ValueError(
                f"{self.name} needs binary contexts to identify situations, but the problem's are "
                "real-valued"
            )
        ontology = problem.ontology if per_situation and self.use_ontology else None
        if not isinstance(ontology, Ontology | None):
            raise ValueError(f"the problem's ontology must be an Ontology, not {ontology!r}")
        case_bytes = 16 * problem.n_arms + problem.n_features + 64
        default_count = min(
            max(MAX_BYTES // 2 // case_bytes, SEARCHED_CASE_COUNT), DEFAULT_MAX_KEYS
        )
        situation_count = 1 << min(problem.n_features, 30) if per_situation else 1
        case_count = int(min(self.max_cases or default_count, situation_count))
        check_size(f"a base of {case_count:,} cases (lower max_cases)", case_count * case_bytes)
        return Cases(
            bool(per_situation),
            float(self.borrow),
            ContextIndex.create(case_count),
            Situations.create(ontology, problem.n_features, case_count),
            impression_counts=allocate_table((case_count, problem.n_arms), float),
            click_rates=allocate_table((case_count, problem.n_arms), float),
            total_impressions=allocate_table((case_count,), float),
            last_case=np.zeros(1, np.int64),
        )
