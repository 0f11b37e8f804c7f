"""Vowpal Wabbit's option grammar, compared with the library's own parser."""

import numpy as np
import pytest

import gorthaur_gym as gg
from gorthaur_agents import VowpalWabbitAgent

pytestmark = pytest.mark.vowpal_wabbit


def get_arguments(options):
    """Return the library's normalized command line for a problem with arm features."""
    agent = VowpalWabbitAgent(options)
    agent.reset(gg.Problem(2, 3, arm_features=np.eye(3)), seed=0)
    return agent.learner.workspace.get_arguments()


@pytest.mark.parametrize(
    "options",
    [
        "--ignore z -q ss sa",
        "--ignore z -qss sa",
        "--ignore z --quadratic=ss sa",
        "--interactions ss sa --ignore z",
    ],
)
def test_interaction_option_takes_all_following_terms(options):
    expected = get_arguments("--epsilon 0.1 --min_prediction -1 --ignore z -q ss -q sa")
    assert "--interactions ssa" in expected
    assert get_arguments(f"--epsilon 0.1 --min_prediction -1 {options}") == expected


def test_attached_value_does_not_hide_unsupported_option():
    with pytest.raises(ValueError, match="must not contain -d"):
        VowpalWabbitAgent("-ddata.txt")
