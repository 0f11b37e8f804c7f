"""Gymnasium environments for recommendation bandits, and a harness that compares agents."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gorthaur_gym.core.agent import Agent, Problem
from gorthaur_gym.core.decisions import Decision
from gorthaur_gym.core.events import Events
from gorthaur_gym.core.registry import make_agent
from gorthaur_gym.core.search_space import Range
from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.envs import drifts
from gorthaur_gym.envs.ids import register_ids
from gorthaur_gym.envs.protocol import Fatigue
from gorthaur_gym.harness.simulation.metric import Metric
from gorthaur_gym.harness.simulation.result import Result
from gorthaur_gym.harness.simulation.run import run

if TYPE_CHECKING:
    from gorthaur_gym.encoding.encoder import Encoder
    from gorthaur_gym.harness.benchmark import benchmark
    from gorthaur_gym.harness.conformance.check_agent import check_agent
    from gorthaur_gym.harness.results.tables import load_results
    from gorthaur_gym.harness.simulation.ceiling import ceiling
    from gorthaur_gym.harness.tuning.tune_agent import tune_agent
    from gorthaur_gym.offline.decision_log import DecisionLog
    from gorthaur_gym.offline.replay import replay

__all__ = [
    "Agent",
    "Dataset",
    "Decision",
    "DecisionLog",
    "Encoder",
    "Events",
    "Fatigue",
    "Metric",
    "Problem",
    "Range",
    "Result",
    "benchmark",
    "ceiling",
    "check_agent",
    "drifts",
    "load_results",
    "make_agent",
    "replay",
    "run",
    "tune_agent",
]

# Imported on first use, so that registering the ids loads no heavy library.
_LAZY = {
    "DecisionLog": "offline.decision_log",
    "Encoder": "encoding.encoder",
    "benchmark": "harness.benchmark",
    "ceiling": "harness.simulation.ceiling",
    "check_agent": "harness.conformance.check_agent",
    "load_results": "harness.results.tables",
    "replay": "offline.replay",
    "tune_agent": "harness.tuning.tune_agent",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)


register_ids()
