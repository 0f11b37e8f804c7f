"""Migrations of the released agents that now learn from events."""

from gorthaur_agents.collaborative.interactive_cf import InteractiveCF
from gorthaur_agents.collaborative.most_popular import MostPopular
from gorthaur_agents.core.events import CountedPairs, EventFeed
from gorthaur_agents.core.migration import state_migrations
from gorthaur_agents.core.state import Parameters, export_parameters
from gorthaur_gym.core.agent import Problem


@state_migrations.register(MostPopular)
def add_counted_pairs(stored: Parameters, agent: MostPopular, problem: Problem) -> None:
    pairs = CountedPairs.create(1)
    stored["parameters"] |= export_parameters({"feed": EventFeed.create(), "counted_pairs": pairs})


@state_migrations.register(InteractiveCF)
def add_learned_count(stored: Parameters, agent: InteractiveCF, problem: Problem) -> None:
    count = [int(stored["parameters"]["reward_counts"].sum())]
    stored["parameters"] |= {"feed": export_parameters(EventFeed.create()), "learned_count": count}
