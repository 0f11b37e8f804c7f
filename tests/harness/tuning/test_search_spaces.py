"""No built-in agent with a free parameter escapes tuning."""

import pytest

import gorthaur_gym as gg
from gorthaur_gym.core.registry import get_agent_entry_points
from gorthaur_gym.harness.grid.tasks import Grid
from gorthaur_gym.harness.tuning.runner import create_studies
from support import PEER_MARKS
from tuning_support import make_ladder_env

WRAPPERS = {"frozen", "saved"}  # of trained agents
NAMES = sorted(get_agent_entry_points().keys() - WRAPPERS)


@pytest.mark.parametrize("name", [pytest.param(n, marks=PEER_MARKS.get(n, ())) for n in NAMES])
def test_every_agent_with_settings_has_a_numeric_search_space(name):
    (study,) = create_studies(Grid([make_ladder_env()], [name], 1, tuning_trials=2))
    numeric_names = study.space.distributions.keys() - study.space.choices.keys()
    assert bool(numeric_names) == bool(gg.make_agent(name).settings)
