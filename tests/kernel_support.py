"""Every compiled agent in the configurations that enable all its kernels."""

import sys
from contextlib import contextmanager

import numpy as np

import gorthaur_gym as gg
from support import COMPILED_AGENTS

SPECS = [
    *(agent_class.kind for agent_class in COMPILED_AGENTS),
    "epsilon-greedy:per_situation=true,max_cases=8",
    "gorthaur-exp3-paper",
    "gorthaur-target:diversity=0.8,gini=0.3,intra_list_diversity=0.6,user_diversity=0.7",
    "interactive-cf:max_users=3,history_length=2,rank=3",
    "personal:max_contexts=3",
]
FEATURE_COUNT, CATEGORY_COUNT = 3, 2


def make_categories(arm_count):
    return np.random.default_rng(arm_count).integers(2, size=(arm_count, CATEGORY_COUNT))


def make_reset_agent(spec, arm_count, horizon, is_real=False):
    """Return an agent for a problem with slates, episodes and categories."""
    agent = gg.make_agent(spec)
    is_real &= all(
        member.supports_real_contexts and not getattr(member, "per_situation", False)
        for member in [agent, *getattr(agent, "get_descendants", list)()]
    )
    problem = gg.Problem(
        FEATURE_COUNT,
        arm_count,
        horizon=horizon,
        context_type="real" if is_real else "binary",
        arm_categories=make_categories(arm_count),
        slate_size=2,
        episode_length=5,
    )
    agent.reset(problem, seed=0)
    return agent


@contextmanager
def raise_kernel_errors():
    """Raise any error of a kernel, which as a C callback can only report it as unraisable."""
    errors, previous_hook = [], sys.unraisablehook
    sys.unraisablehook = lambda report: errors.append(report.exc_value)
    try:
        yield
    finally:
        sys.unraisablehook = previous_hook
        if errors:
            raise AssertionError(f"a kernel raised {errors[0]!r}")
