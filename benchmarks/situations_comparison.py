"""Compare linearized-ε-greedy with the ε baselines and LinUCB, for docs/situations.md.

Needs real data. Each agent gets the same grid search: six values of its main hyperparameter, times
three of `borrow` for per-situation statistics. The best on the tuning seeds runs on the test seeds.
"""

import argparse
from dataclasses import replace
from itertools import product
from pathlib import Path

import gymnasium as gym
import pandas as pd
from markdown_tables import print_table

import gorthaur_gym as gg
from gorthaur_gym.harness.statistics import compute_margin_of_error
from gorthaur_gym.situations import Ontology

METHOD = "linearized-epsilon-greedy"
PERIODS, EPSILONS = (1, 10, 30, 100, 1000, 3000), (0.01, 0.03, 0.1, 0.2, 0.3, 0.5)
SEARCH_GRIDS = {
    "Linearized, documents": (f"{METHOD}:weighting=documents,period", PERIODS),
    "Linearized, impressions": (f"{METHOD}:weighting=impressions,period", PERIODS),
    "ε-greedy": ("epsilon-greedy:epsilon", EPSILONS),
    "ε-beginning": ("epsilon-beginning:epsilon", EPSILONS),
    "ε-decreasing": ("epsilon-decreasing:epsilon0", (30, 100, 300, 1000, 3000, 10000)),
    "EG-greedy": ("eg-greedy:rate", (0.0001, 0.001, 0.003, 0.01, 0.03, 0.1)),
    "LinUCB": ("linucb:alpha", (0.05, 0.1, 0.25, 0.5, 1, 2)),
}
PRIOR_FRACTIONS = (0, 0.3, 1)
ONTOLOGY, NO_ONTOLOGY, POOLED = "with ontology", "without ontology", "pooled"
FIRST_TUNING_SEED = 1000
RSASM_ONE_HOT_GROUPS = (range(7), range(7, 9), range(9, 22), range(53, 55))


def make_rsasm_with_ontology() -> gym.Env:
    """Return RSASM-Season-v0 with an ontology of one flat tree per one-hot group."""
    season = gym.make("RSASM-Season-v0").unwrapped
    names, trees = [f"column {column}" for column in range(season.dataset.n_features)], {}
    for index, group in enumerate(RSASM_ONE_HOT_GROUPS):
        trees[f"group {index}"] = {"any": [names[column] for column in group]}
        for column in group:
            names[column] = f"group {index}={names[column]}"
    dataset = replace(season.dataset, feature_names=names, ontology=Ontology(trees, features=names))
    return gym.make("Table-v0", dataset=dataset, drifts=season.scenario.drifts)


def list_candidates(has_context: bool) -> pd.DataFrame:
    rows = []
    for family, (spec_prefix, values) in SEARCH_GRIDS.items():
        is_method, is_linear = spec_prefix.startswith(METHOD), family == "LinUCB"
        if not (is_method and has_context):
            variant = "linear model" if is_linear and has_context else POOLED
            rows += [(family, variant, f"{spec_prefix}={value}", value, 0) for value in values]
        if is_linear or not has_context:
            continue
        for variant, value, borrow in product((ONTOLOGY, NO_ONTOLOGY), values, PRIOR_FRACTIONS):
            agent = f"{spec_prefix}={value},borrow={borrow},use_ontology={variant == ONTOLOGY}"
            agent += "" if is_method else ",per_situation=true"
            rows.append((family, variant, agent, value, borrow))
    return pd.DataFrame(rows, columns=["family", "variant", "agent", "value", "borrow"])


def select_best_settings(agents: pd.DataFrame, tuning: pd.DataFrame) -> pd.DataFrame:
    """Return the best settings for each family and variant, and the method's defaults."""
    means = agents["agent"].map(tuning.groupby("agent")["accuracy"].mean())
    best = agents.loc[means.groupby([agents["family"], agents["variant"]]).idxmax()]
    is_per_situation = best["variant"].str.endswith("ontology")
    suffixes = best["borrow"].map(", {:g}".format).where(is_per_situation, "")
    best = best.assign(chosen=best["value"].map("{:g}".format) + suffixes)
    default_row = {
        "family": "Linearized",
        "variant": "default",
        "agent": METHOD,
        "chosen": "defaults",
    }
    return pd.concat([best, pd.DataFrame([default_row])], ignore_index=True)


def run_agents(env: gym.Env, agents: pd.DataFrame, seeds: range, **options: object) -> pd.DataFrame:
    runs = gg.benchmark([env], {name: name for name in agents["agent"]}, seeds=seeds, **options)
    if runs["accuracy"].isna().any():
        raise SystemExit("at least one run failed: accuracy is NaN")
    return agents.merge(runs, on="agent")


def format_interval(values: pd.Series, digits: int = 4) -> str:
    margin = compute_margin_of_error(values.std(), len(values))
    return f"{values.mean():.{digits}f} ± {margin:.{digits}f}"


def print_frame(title: str, table: pd.DataFrame) -> None:
    print_table(f"### {title}", table.astype(str).to_dict("records"))


def print_comparison(title: str, runs: pd.DataFrame) -> None:
    metrics = {"Accuracy": ("accuracy", format_interval)}
    if "critical_accuracy" in runs and runs["critical_accuracy"].notna().any():
        metrics["Critical accuracy"] = ("critical_accuracy", format_interval)
    metrics["Diversity"] = ("diversity", lambda values: format_interval(values, 2))
    table = runs.groupby(["family", "variant", "chosen"]).agg(**metrics).reset_index()
    table.columns = ["Agent", "Variant", "Tuned values", *metrics]
    print_frame(title, table.sort_values("Accuracy", ascending=False))
    print(f"\n{runs[['uniform', 'best_arm', 'ceiling']].mean().round(4).to_dict()}")


def print_weighting_comparison(tuning: pd.DataFrame) -> None:
    """Print the method's tuning accuracy, with each environment's default ontology, if any."""
    method_runs = tuning[tuning["agent"].str.startswith(METHOD)]
    default_variants = method_runs["env"].map(
        {"Situations-v0": ONTOLOGY, "RSASM-Season-v0": NO_ONTOLOGY}
    )
    method_runs = method_runs[method_runs["variant"] == default_variants.fillna(POOLED)]
    table = method_runs.pivot_table("accuracy", ["family", "value", "borrow"], "env")
    table = table.groupby(["family", "value"]).ffill()  # borrow has no effect on Jester
    table["Relative accuracy"] = (table / table.max()).mean(axis=1)
    rows = []
    for family, settings in table.groupby("family"):
        # The paper initializes new cases from the nearest one and calibrates periodically.
        best = settings.query("value > 1 and borrow > 0")["Relative accuracy"].idxmax()
        rows.append([family, f"mean of all {len(settings)}", *settings.mean().round(4)])
        rows.append([family, f"best: {best[1]:g}, {best[2]:g}", *settings.loc[best].round(4)])
    summary = pd.DataFrame(rows, columns=["Weighting", "Settings", *table])
    print_frame("Weighting schemes, on the tuning seeds", summary)


def summarize_epsilon(env: gym.Env, name: str, seeds: range, horizon: int | None) -> list[str]:
    """Return mean ε in the first tenth and second half, and the fraction of cases above 0.99."""
    agent, rows = gg.make_agent(name), []
    for seed in seeds:
        gg.run(env, agent, seed=seed, horizon=horizon)
        rounds, epsilons = agent.epsilon_history()
        is_early, is_late = rounds <= rounds[-1] / 10, rounds > rounds[-1] / 2
        is_greedy = agent.state.epsilons[: agent.state.cases.case_index.size[0]] > 0.99
        rows.append([epsilons[is_early].mean(), epsilons[is_late].mean(), is_greedy.mean()])
    return [f"{mean:.2f}" for mean in pd.DataFrame(rows).mean()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--tuning-seeds", type=int, default=8)
    parser.add_argument("--horizon", type=int)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--out", type=Path, help="results directory, for resuming")
    arguments = parser.parse_args()
    seeds = range(arguments.seeds)
    tuning_seeds = range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + arguments.tuning_seeds)
    envs = {
        "Situations-v0": gym.make("Situations-v0"),
        "Jester-v0": gym.make("Jester-v0"),
        "RSASM-Season-v0": make_rsasm_with_ontology(),
    }
    options = {"horizon": arguments.horizon, "jobs": arguments.jobs}
    tuning_runs, epsilon_rows = [], []
    for name, env in envs.items():
        directories = [
            arguments.out and arguments.out / stage / name for stage in ("tuning", "final")
        ]
        agents = list_candidates(has_context=env.observation_space.n > 1)
        tuning_runs.append(
            run_agents(env, agents, tuning_seeds, out=directories[0], **options).assign(env=name)
        )
        selected = select_best_settings(agents, tuning_runs[-1])
        if name.startswith("RSASM"):  # RS-ASM has no default ontology
            selected["agent"] = selected["agent"].replace(METHOD, f"{METHOD}:use_ontology=false")
        title = f"{name} (simulated)" if env.unwrapped.dataset.simulated else name
        print_comparison(title, run_agents(env, selected, seeds, out=directories[1], **options))
        default_spec = selected["agent"].iloc[-1]
        epsilon_rows.append([name, *summarize_epsilon(env, default_spec, seeds, arguments.horizon)])
    print_weighting_comparison(pd.concat(tuning_runs, ignore_index=True))
    columns = ["Environment", "ε in the first tenth", "ε in the second half", "Cases with ε > 0.99"]
    print_frame("ε over time, with the defaults", pd.DataFrame(epsilon_rows, columns=columns))


if __name__ == "__main__":
    main()
