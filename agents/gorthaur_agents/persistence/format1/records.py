"""Format 1 records, which list the arrays of an agent and its members by attribute path."""

from types import SimpleNamespace
from typing import Any

from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_agents.core.ensemble import Ensemble
from gorthaur_agents.persistence.format1.states import restore_format1_state
from gorthaur_agents.persistence.records import Record, RecordReader
from gorthaur_gym.core.agent import Problem


class Format1Reader(RecordReader):
    def restore_state(self, agent: Any, problem: Problem, stored: Record) -> None:
        root = SimpleNamespace()
        for path, value in stored.items():
            *parents, name = path.split(".")
            node = root
            for parent in parents:
                node = vars(node).setdefault(parent, SimpleNamespace())
            # "plain" holds the state of a generator.
            vars(node)[name] = value["plain"] if "plain" in value else self.decode_value(value)
        _restore_tree(agent, problem, root)


def _restore_tree(agent: Any, problem: Problem, node: SimpleNamespace) -> None:
    for index, member in enumerate(agent.members if isinstance(agent, Ensemble) else ()):
        if isinstance(member, CompiledAgent):
            _restore_tree(member, problem, vars(node)[str(index)])
    restore_format1_state(agent, problem, node.state, node.ledger)
