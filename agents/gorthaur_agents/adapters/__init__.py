"""Other libraries' learners as agents. A library is imported when its agent is constructed."""

from gorthaur_agents.adapters.implicit import ImplicitAgent
from gorthaur_agents.adapters.mabwiser import MABWiserAgent
from gorthaur_agents.adapters.policy import as_policy
from gorthaur_agents.adapters.river import RiverAgent
from gorthaur_agents.adapters.sb3.agent import SB3Agent
from gorthaur_agents.adapters.vowpal_wabbit import VowpalWabbitAgent

__all__ = [
    "ImplicitAgent",
    "MABWiserAgent",
    "RiverAgent",
    "SB3Agent",
    "VowpalWabbitAgent",
    "as_policy",
]
