"""User code with unquoted annotations whose names are imported under TYPE_CHECKING."""

import importlib
import sys
from annotationlib import Format, get_annotations

import gymnasium as gym
import pytest

import gorthaur_gym as gg

SOURCE = """
import functools, threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypedDict
import gymnasium as gym
from gorthaur_gym.envs.drifts import Drift

if TYPE_CHECKING:
    from absent_module import Arm, Context, Problem, State

LOCK = threading.Lock()  # cannot be pickled, and no agent uses it

def decorate(function: Arm) -> Arm:
    @functools.wraps(function)
    def wrapper(*arguments: Arm, **options: Arm):
        return function(*arguments, **options)
    return wrapper

class Choice(NamedTuple):
    arm: Arm

class Options(TypedDict):
    arm: Arm

class Base[T: Arm](Protocol):
    def observe(self, context: Context, action: T, reward: float) -> None: ...

@dataclass
class Agent(Base):
    arm: Arm | None = 0

    def reset(self, problem: Problem, seed: int | None = None) -> None:
        self.choice = Choice(**Options(arm=self.arm))

    @property
    def selected_arm(self) -> Arm:
        return self.choice.arm

    @decorate
    def act[T: Arm](self, context: Context, mask: list[Arm] | None = None) -> T:
        return self.selected_arm

@decorate
def create_agent(arm: Arm = 0) -> Agent:
    return Agent(arm)

@dataclass(frozen=True)
class NoChange(Drift):
    arm: Arm = 0

    def changes(self) -> list[State]:
        return [0.5]

    def apply(self, state: State, *arguments: Arm) -> State:
        return state

class Env(gym.Env):
    observation_space, action_space = gym.spaces.MultiBinary(1), gym.spaces.Discrete(2)

    def __init__(self, arm: Arm = 1) -> None:
        self.arm = arm

    def reset(self, *, seed: Arm = None, options: Arm = None) -> Context:
        super().reset(seed=seed)
        return self.observation_space.from_jsonable([[0]])[0], {}

    def step(self, action: Arm) -> Context:
        return self.reset()[0], float(action == self.arm), False, False, {}
"""
DATASET = gg.Dataset([[0], [1]], [[0, 1], [0, 1]])


@pytest.fixture
def user_module(tmp_path, monkeypatch):
    (tmp_path / "annotated.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("annotated")
    del sys.modules["annotated"]


@pytest.mark.parametrize("factory", ["Agent", "create_agent"])
def test_run_accepts_annotated_code_by_name(user_module, factory):
    env = gym.make("Table-v0", dataset=DATASET, drifts="annotated:NoChange:arm=1", horizon=20)
    assert gg.run(env, f"annotated:{factory}:arm=1").accuracy == 1


def test_benchmark_sends_annotated_code_to_workers(user_module):
    script = {"__name__": "__main__"}
    exec(SOURCE, script)
    envs, agents = {}, {"by name": "annotated:create_agent:arm=1"}
    for label, namespace in (("module", vars(user_module)), ("script", script)):
        envs[f"{label} env"] = namespace["Env"]()
        envs[f"{label} drift"] = {"data": DATASET, "drifts": [namespace["NoChange"]()]}
        agents[label] = namespace["Agent"](1)
    table = gg.benchmark(envs, agents, seeds=1, horizon=20, jobs=2)
    assert table["accuracy"].tolist() == [1] * 12

    user_module.Problem = gg.Problem  # pickling leaves the annotations lazy
    assert get_annotations(user_module.Agent.reset, format=Format.VALUE)["problem"] is gg.Problem
