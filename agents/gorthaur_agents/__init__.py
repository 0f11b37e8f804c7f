"""The built-in agents of Gorthaur Gym."""

from gorthaur_agents.adapters import (
    ImplicitAgent,
    MABWiserAgent,
    RiverAgent,
    SB3Agent,
    VowpalWabbitAgent,
    as_policy,
)
from gorthaur_agents.bandits.eg_greedy import EGGreedy
from gorthaur_agents.bandits.epsilon import EpsilonBeginning, EpsilonDecreasing, EpsilonGreedy
from gorthaur_agents.bandits.exp3 import EXP3
from gorthaur_agents.bandits.exp4p import EXP4P
from gorthaur_agents.bandits.forgetting_thompson import ForgettingThompsonSampling
from gorthaur_agents.bandits.random import RandomAgent
from gorthaur_agents.bandits.thompson import ThompsonSampling
from gorthaur_agents.bandits.ucb1 import UCB1
from gorthaur_agents.collaborative.interactive_cf import InteractiveCF
from gorthaur_agents.collaborative.mixed_effects import MixedEffectsUCB
from gorthaur_agents.collaborative.most_popular import MostPopular
from gorthaur_agents.core.ensemble import MemberError
from gorthaur_agents.history.ease import EASE
from gorthaur_agents.history.item_knn import ItemKNN
from gorthaur_agents.history.ranker import HistoryRanker
from gorthaur_agents.history.trending import Trending
from gorthaur_agents.kernel.agent import KernelUCB
from gorthaur_agents.linear.forgetting_linucb import ForgettingLinUCB
from gorthaur_agents.linear.hybrid_linucb import HybridLinUCB
from gorthaur_agents.linear.lints import LinTS
from gorthaur_agents.linear.linucb import LinUCB
from gorthaur_agents.linear.sw_linucb import SWLinUCB
from gorthaur_agents.neighbors.agent import NeighborUCB
from gorthaur_agents.persistence.pretrained import Frozen, Pretrained
from gorthaur_agents.persistence.storage import load, save
from gorthaur_agents.personal.agent import Personal
from gorthaur_agents.portfolio.corral import Corral
from gorthaur_agents.portfolio.gorthaur_exp3 import GorthaurEXP3
from gorthaur_agents.portfolio.lee import LEE
from gorthaur_agents.portfolio.ltee import LTEE
from gorthaur_agents.portfolio.pareto_ucb import ParetoUCB
from gorthaur_agents.portfolio.squarecb.agent import SquareCB
from gorthaur_agents.portfolio.stack.agent import GorthaurStack
from gorthaur_agents.portfolio.target.agent import GorthaurTarget
from gorthaur_agents.portfolio.wheel import GorthaurWheel
from gorthaur_agents.situations.linearized import LinearizedEpsilonGreedy

__all__ = [
    "EASE",
    "EXP3",
    "EXP4P",
    "LEE",
    "LTEE",
    "UCB1",
    "Corral",
    "EGGreedy",
    "EpsilonBeginning",
    "EpsilonDecreasing",
    "EpsilonGreedy",
    "ForgettingLinUCB",
    "ForgettingThompsonSampling",
    "Frozen",
    "GorthaurEXP3",
    "GorthaurStack",
    "GorthaurTarget",
    "GorthaurWheel",
    "HistoryRanker",
    "HybridLinUCB",
    "ImplicitAgent",
    "InteractiveCF",
    "ItemKNN",
    "KernelUCB",
    "LinTS",
    "LinUCB",
    "LinearizedEpsilonGreedy",
    "MABWiserAgent",
    "MemberError",
    "MixedEffectsUCB",
    "MostPopular",
    "NeighborUCB",
    "ParetoUCB",
    "Personal",
    "Pretrained",
    "RandomAgent",
    "RiverAgent",
    "SB3Agent",
    "SWLinUCB",
    "SquareCB",
    "ThompsonSampling",
    "Trending",
    "VowpalWabbitAgent",
    "as_policy",
    "load",
    "save",
]
