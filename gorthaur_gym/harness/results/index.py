"""The index of a results directory: the grids that were requested, in order."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NotRequired, Self, TypedDict

from gorthaur_gym.harness.results.schema import RunKey


class GridKeys(TypedDict):
    """The key of each environment and agent of a grid, by label, and its seeds.

    A tuned grid has an agent key for each environment, and lists these `pairs` of keys. `skipped`
    has the environment label, the agent label and the reason of each pair that does not apply.
    """

    envs: dict[str, str]
    agents: dict[str, str]
    seeds: list[int]
    pairs: NotRequired[list[list[str]]]
    skipped: NotRequired[list[list[str]]]


def list_pair_keys(grid: GridKeys) -> list[tuple[str, str]]:
    """Return the environment key and the agent key of each series of runs in `grid`."""
    pairs = grid.get("pairs", product(grid["envs"].values(), grid["agents"].values()))
    return [(env_key, agent_key) for env_key, agent_key in pairs]


@dataclass(frozen=True)
class Index:
    """Metadata that the run files lack. An empty index is valid, and excludes no run.

    Attributes:
        grids: The requested grids, the most recent last.
        arm_names: The arm names for each environment key.
    """

    grids: list[GridKeys] = field(default_factory=list)
    arm_names: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def from_format_1(
        cls, envs: dict[str, Any], agents: dict[str, str], last: dict[str, Any]
    ) -> Self:
        """Format 1 stored the latest key of each label, and the labels of the last grid."""
        env_keys = {label: env["key"] for label, env in envs.items()}
        last_grid = GridKeys(
            envs={label: env_keys[label] for label in last["envs"]},
            agents={label: agents[label] for label in last["agents"]},
            seeds=last["seeds"],
        )
        arm_names = {env["key"]: env["arm_names"] for env in envs.values()}
        return cls([GridKeys(envs=env_keys, agents=agents, seeds=[]), last_grid], arm_names)

    def merge(self, newer: Self) -> Self:
        is_duplicate = self.grids[-1:] == newer.grids
        grids = self.grids if is_duplicate else self.grids + newer.grids
        return type(self)(grids, self.arm_names | newer.arm_names)

    def iterate_planned_keys(self) -> Iterator[RunKey]:
        """Yield the environment key, agent key and seed of each run of the last grid."""
        for grid in self.grids[-1:]:
            yield from ((*pair, seed) for pair in list_pair_keys(grid) for seed in grid["seeds"])
