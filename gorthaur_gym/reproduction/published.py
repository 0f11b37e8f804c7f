"""The paper's published values, and the environments and agents of its experiments."""

from importlib.resources import files
from typing import NamedTuple

import pandas as pd

from gorthaur_gym.core.agent import Agent, get_label
from gorthaur_gym.core.registry import make_agent

CITATION = (
    "Gutowski, Amghar, Camp and Chhel, “Gorthaur-EXP3: bandit-based selection from a portfolio "
    "of recommendation algorithms balancing the accuracy-diversity dilemma”, Information Sciences"
)
FITTED_SETTINGS = (
    "Gorthaur-EXP3's η = 0.025",
    "SW-LinUCB's window w = k",
    "Jester's threshold of 2.5",
    "the fitted Wheel, which does not subtract the smallest projection",
)

CONTROL, JESTER, MOVIELENS = "Control-v0", "Jester-v0", "MovieLens-Rated-v0"
STATIONARY_ENVS = (CONTROL, "RSASM-v0", "Food-v0", JESTER, MOVIELENS)
SENSOR_LOSS_ENVS = ("RSASM-LS10kT-v0", "RSASM-LS10k30k-v0")
VARIANT_ENVS = ("RSASM-Sparse-v0", "RSASM-Season-v0", *SENSOR_LOSS_ENVS)
ENVS = STATIONARY_ENVS + VARIANT_ENVS
CORE_ENVS = (CONTROL, "RSASM-v0", *VARIANT_ENVS)  # same data and metric as in the paper

EXP3, FITTED_WHEEL, PRINTED_WHEEL = "Gorthaur-EXP3", "Wheel (fitted)", "Wheel (printed)"
WHEELS = (FITTED_WHEEL, PRINTED_WHEEL)
CONTEXTUAL_MEMBERS = {"linucb": "LinUCB", "lints": "LinTS", "sw-linucb": "SW-LinUCB"}
CONTEXT_FREE_MEMBERS = {"ucb1": "UCB1", "exp3": "EXP3", "thompson-sampling": "TS"}
MEMBER_LABELS = CONTEXTUAL_MEMBERS | CONTEXT_FREE_MEMBERS


class Portfolio(NamedTuple):
    selector: str
    share_rewards: bool

    @property
    def label(self) -> str:
        return f"{self.selector}, {'sharing' if self.share_rewards else 'no sharing'}"

    def make(self) -> Agent:
        name = "gorthaur-exp3-paper" if self.selector == EXP3 else "gorthaur-wheel-paper"
        settings = {"subtract_worst": True} if self.selector == PRINTED_WHEEL else {}
        return make_agent(name, share_rewards=self.share_rewards, **settings)


PORTFOLIOS = [
    Portfolio(selector, share_rewards)
    for share_rewards in (False, True)
    for selector in (FITTED_WHEEL, PRINTED_WHEEL, EXP3)
]


def make_paper_agents() -> dict[str, Agent]:
    """Return the portfolios and their six standalone members, with the paper's preset, by label."""
    members = make_agent("gorthaur-exp3-paper").members  # type: ignore[attr-defined]
    standalone = {MEMBER_LABELS[get_label(member)]: member for member in members}
    return {portfolio.label: portfolio.make() for portfolio in PORTFOLIOS} | standalone


def convert_to_paper_accuracy(runs: pd.DataFrame) -> pd.DataFrame:
    """Return `runs` with the paper's accuracy metric, which on MovieLens is the mean rating."""
    is_movielens = runs["env"] == MOVIELENS
    return runs.assign(accuracy=runs["accuracy"].mask(is_movielens, runs.get("mean_rating")))


def load_published_values() -> pd.DataFrame:
    """Return Tables 5–8 by agent label. The paper's Wheel rows are repeated for both variants.

    >>> values = load_published_values().set_index(["env", "agent", "member"]).accuracy
    >>> float(values["RSASM-Season-v0", "Gorthaur-EXP3, sharing", "portfolio"])
    0.67
    """
    with (files(__package__) / "published.csv").open(encoding="utf-8") as file:
        table = pd.read_csv(file)
    labels = pd.DataFrame(
        {
            "selector": "exp3" if portfolio.selector == EXP3 else "wheel",
            "share_rewards": portfolio.share_rewards,
            "form": portfolio.selector,
            "agent": portfolio.label,
        }
        for portfolio in PORTFOLIOS
    )
    table = table.merge(labels).replace({"env": {"MovieLens-v0": MOVIELENS}})
    table["share"] = table.share_percent / 100
    return table[["table", "env", "form", "agent", "member", "share", "accuracy", "diversity"]]
