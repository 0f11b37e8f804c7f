"""Seeded sequences of public calls on every compiled agent, which CI runs with bounds checks."""

import pickle
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numba
import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st

import gorthaur_gym as gg
from gorthaur_agents import Frozen, Pretrained, load, save
from gorthaur_agents.core.agent import CompiledAgent
from gorthaur_gym.compiled import Rules, kernel
from kernel_support import (
    FEATURE_COUNT,
    SPECS,
    make_categories,
    make_reset_agent,
    raise_kernel_errors,
)


class Caller:
    """Makes each kind of call with random arguments, and checks it against a model of the arms."""

    def __init__(self, agent, seed):
        self.agent, self.rng = agent, np.random.default_rng(seed)
        self.is_active = np.ones(agent.problem.n_arms, bool)
        self.pending, self.rewarded = [], []

    def draw_context(self):
        context = self.rng.integers(2, size=FEATURE_COUNT).astype(np.int8)
        if self.agent.problem.context_type == "real":
            return context * self.rng.choice([-2.5, 1e-20, 1, 1e20], FEATURE_COUNT)
        return context

    def draw_user_id(self):
        return int(self.rng.integers(6)) or None

    def choose(self, method, *slate_size):
        """Return the context, the user id and the list of results, which is empty if refused."""
        context, user_id = self.draw_context(), self.draw_user_id()
        mask = self.rng.random(len(self.is_active)) < self.rng.choice([0.3, 1])
        is_available = mask & self.is_active
        arguments = context, *slate_size, None if mask.all() else mask
        if is_available.sum() < max(slate_size, default=1):
            self.assert_refused(lambda: method(*arguments, user_id=user_id))
            return context, user_id, []
        result = method(*arguments, user_id=user_id)
        results = result if slate_size else [result]
        arms = [getattr(result, "action", result) for result in results]
        assert len(set(arms)) == len(arms) and min(arms) >= 0 and is_available[arms].all()
        return context, user_id, results

    def assert_refused(self, call):
        expected_state = self.agent.get_state()
        with pytest.raises(ValueError, match=r"\w"):
            call()
        np.testing.assert_equal(self.agent.get_state(), expected_state)

    def call_act(self):
        self.choose(self.agent.act)

    def call_recommend(self):
        self.choose(self.agent.recommend, int(self.rng.integers(1, 5)))

    def call_decide(self):
        context, user_id, decisions = self.choose(self.agent.decide)
        self.pending += [(context, user_id, decision) for decision in decisions]

    def call_decide_slate(self):
        context, user_id, decisions = self.choose(self.agent.decide_slate, 3)
        self.pending += [(context, user_id, decision) for decision in decisions]

    def call_withdraw(self):
        if self.choose(self.agent.act)[2]:
            if self.rng.random() < 0.5:  # the decision must survive a change of the state
                self.rng.choice([self.call_copy, self.call_add_arms, self.call_retire_arms])()
            self.agent.withdraw()
            self.agent.withdraw()

    def send_reward(self, context, user_id, decision):
        reward = float(self.rng.choice([0, 0.5, 1]))
        self.agent.observe(context, decision.action, reward, decision=decision, user_id=user_id)

    def call_observe_late(self):
        while self.pending and self.rng.random() < 0.8:
            self.rewarded.append(self.pending.pop(self.rng.integers(len(self.pending))))
            self.send_reward(*self.rewarded[-1])

    def call_observe_twice(self):
        if self.rewarded:
            self.assert_refused(lambda: self.send_reward(*self.rewarded[-1]))

    def call_observe_external(self):
        arm = self.rng.integers(len(self.is_active))
        self.agent.observe(self.draw_context(), arm, 1, user_id="another policy's user")

    def call_fit(self):
        contexts = [self.draw_context() for _ in range(20)]
        arms, rewards = self.rng.integers([[len(self.is_active)], [2]], size=(2, 20))
        self.agent.fit(contexts, arms, rewards, user_ids=[self.draw_user_id() for _ in arms])

    def call_scores(self):
        scores = self.agent.scores(self.draw_context(), user_id=self.draw_user_id())
        assert scores.shape == self.is_active.shape and np.isfinite(scores).all()

    def call_probabilities(self):
        if self.is_active.any():
            estimate = self.agent.estimate_probabilities(self.draw_context(), sample_count=3)
            assert estimate.probabilities[self.is_active].sum() == pytest.approx(1)

    def call_add_arms(self):
        count = int(self.rng.choice([1, 1, 7]))
        self.agent.add_arms(count, arm_categories=make_categories(count))
        self.is_active = np.append(self.is_active, [True] * count)

    def call_retire_arms(self):
        is_retired = self.rng.random(len(self.is_active)) < self.rng.choice([0.2, 0.5, 1])
        self.agent.retire_arms(np.flatnonzero(is_retired))
        self.is_active &= ~is_retired

    def call_end_episode(self):
        self.agent.end_episode(self.rng.random() < 0.5)

    def call_set_state(self):
        self.agent.set_state(state := self.agent.get_state())
        np.testing.assert_equal(self.agent.get_state(), state)

    def call_copy(self):
        self.agent = pickle.loads(pickle.dumps(self.agent))

    def call_load(self):
        with tempfile.TemporaryDirectory() as directory:
            save(self.agent, path := Path(directory, "saved.agent"))
            loaded = load(path)
        context = self.draw_context()
        assert loaded.scores(context) == pytest.approx(self.agent.scores(context), abs=1e-6)
        self.agent = loaded

    def call_run(self):
        """Run a copy in the compiled loop, where too few active arms must be a ValueError."""
        problem, slate_size = self.agent.problem, int(self.rng.integers(1, 3))
        dataset = gg.Dataset(
            np.array([self.draw_context() for _ in range(4)]),
            self.rng.random((4, problem.n_arms)),
            context_type=problem.context_type,
            simulated=True,
        )
        env = gym.make("Table-v0", dataset=dataset, horizon=12, slate_size=slate_size)
        agent = self.rng.choice([Pretrained, Frozen])(self.agent)
        if self.is_active.sum() < slate_size:
            with pytest.raises(ValueError, match="available"):
                gg.run(env, agent)
        else:
            assert self.is_active[gg.run(env, agent).actions].all()

    def call_with_bad_input(self):
        agent, context, arm_count = self.agent, self.draw_context(), len(self.is_active)
        calls = [
            lambda: agent.act(context[:-1]),
            lambda: agent.act([np.nan] * FEATURE_COUNT),
            lambda: agent.act(context, np.ones(arm_count + 1, np.int8)),
            lambda: agent.act(context, np.full(arm_count, 2, np.int8)),
            lambda: agent.recommend(context, arm_count + 1),
            lambda: agent.recommend(context, -1),
            lambda: agent.scores(np.tile(context, 2)),
            lambda: agent.observe(context, arm_count, 1.0),
            lambda: agent.observe(context, -1, 1.0),
            lambda: agent.observe(context, 0, np.nan),
            lambda: agent.fit([context] * 2, [0, arm_count], [1, 1]),
            lambda: agent.retire_arms([0, arm_count]),
            lambda: agent.add_arms(2, arm_categories=make_categories(3)),
            lambda: agent.set_state(agent.get_state() | {"parameters": {}}),
        ]
        self.assert_refused(self.rng.choice(calls))


CALL_NAMES = [name for name in vars(Caller) if name.startswith("call_")]


@pytest.mark.parametrize("spec", SPECS)
@settings(
    max_examples=5,
    derandomize=True,
    deadline=None,
    database=None,
    phases=[Phase.explicit, Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(
    arm_count=st.sampled_from([2, 8, 64]),
    horizon=st.sampled_from([None, 4, 1000]),
    is_real=st.booleans(),
    seed=st.integers(0, 2**32),
    call_names=st.permutations(CALL_NAMES + CALL_NAMES[:8]),
)
# From 256 and 512 arms on, some agents use other data structures.
@example(arm_count=255, horizon=None, is_real=True, seed=1, call_names=CALL_NAMES[::-1])
@example(arm_count=520, horizon=1000, is_real=False, seed=2, call_names=CALL_NAMES)
def test_any_sequence_of_calls_is_valid_or_refused(
    spec, arm_count, horizon, is_real, seed, call_names
):
    horizon = horizon or (9 if spec in ("epsilon-beginning", "gorthaur-exp3-paper") else None)
    caller = Caller(make_reset_agent(spec, arm_count, horizon, is_real), seed)
    for name in call_names:
        with raise_kernel_errors():
            getattr(caller, name)()


class CountState(NamedTuple):
    counts: np.ndarray


@kernel
def count_pull(counts, arm):
    counts[arm + 1] += 1


@kernel
def choose_first(state, round_input):
    return 0


@kernel
def learn_out_of_bounds(state, round_input, action, reward):
    count_pull(state.counts, action)


@dataclass(eq=False)
class OffByOneAgent(CompiledAgent):
    rules = Rules(choose_first, learn_out_of_bounds, choose_first)

    def new_state(self, problem, rng):
        return CountState(np.zeros(problem.n_arms))


@pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="needs NUMBA_BOUNDSCHECK=1")
def test_access_out_of_bounds_in_an_inner_kernel_is_detected():
    agent = OffByOneAgent()
    agent.reset(gg.Problem(1, 2))
    with raise_kernel_errors():
        agent.observe([1], 0, 1.0)
    with pytest.raises(AssertionError, match="IndexError"), raise_kernel_errors():
        agent.observe([1], 1, 1.0)
