"""Serve simulated top-5 slates from threads, with late rewards, item churn and restarts.

Rewards arrive through a queue that delivers at least once: 1% are sent twice, and a restart sends
all since the start of the last snapshot again. Churn and snapshots overlap with the traffic.

Usage: python benchmarks/soak.py [--slates COUNT] [--arms COUNT ...] [--diversity TARGET ...]
"""

import argparse
import itertools
import random
import statistics
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from queue import PriorityQueue
from typing import NamedTuple

import numpy as np
import psutil
from markdown_tables import Row, print_table

import gorthaur_gym as gg
from gorthaur_agents import GorthaurTarget, load, save
from gorthaur_gym.core.metrics import compute_diversity

THREAD_COUNT, SLATE_SIZE, WINDOW_SLATES, TOLERANCE = 8, 5, 2000, 0.01
USER_COUNT, SEGMENT_COUNT = 5000, 4
CHURN_FRACTION, DUPLICATE_FRACTION = 0.1, 0.01
MEAN_DELAY = 200  # in slates
CONTEXTS = np.eye(SEGMENT_COUNT, dtype=np.int8)


class Feedback(NamedTuple):
    user: int
    decision: gg.Decision
    reward: float


class Service:
    """An agent, its simulated users and catalogue, and the queue of its rewards."""

    def __init__(self, agent: GorthaurTarget, arm_count: int, snapshot_path: Path) -> None:
        self.agent, self.snapshot_path = agent, snapshot_path
        agent.reset(gg.Problem(SEGMENT_COUNT, arm_count, slate_size=SLATE_SIZE), seed=0)
        self.catalog_rng = np.random.default_rng(0)
        self.click_rates = self.sample_click_rates(arm_count)
        self.active_arms = np.arange(arm_count)
        self.queue: PriorityQueue[tuple[float, list[Feedback]]] = PriorityQueue()
        self.replay_log: list[Feedback] | None = None  # since the start of the snapshot
        self.recent_items = defaultdict(partial(deque, maxlen=100))  # by user
        self.rejected: list[Feedback] = []
        self.accepted_duplicates: list[Feedback] = []

    def sample_click_rates(self, arm_count: int) -> np.ndarray:
        """Return a rate for each arm and segment: the arm's quality times the segment's taste."""
        quality = 0.6 * self.catalog_rng.beta(1.2, 3, (arm_count, 1))
        return quality * self.catalog_rng.uniform(0.5, 1.5, (arm_count, SEGMENT_COUNT))

    def serve_slates(self, slate_numbers: range) -> list[int]:
        rng, shown_arms = random.Random(slate_numbers.start), []
        for number in slate_numbers:
            user = rng.randrange(USER_COUNT)
            segment = user % SEGMENT_COUNT
            slate = self.agent.decide_slate(CONTEXTS[segment], SLATE_SIZE, user_id=user)
            shown_arms += (arms := [decision.action for decision in slate])
            self.recent_items[user].extend(arms)
            rewards = [float(rng.random() < self.click_rates[arm, segment]) for arm in arms]
            feedback = list(map(Feedback, itertools.repeat(user), slate, rewards))
            self.queue.put((number + rng.expovariate(1 / MEAN_DELAY), feedback))
            if number >= MEAN_DELAY:
                self.deliver_next(is_duplicated=rng.random() < DUPLICATE_FRACTION)
        return shown_arms

    def deliver_next(self, is_duplicated: bool = False) -> None:
        for feedback in self.queue.get()[1]:
            if not self.send_feedback(feedback):
                self.rejected.append(feedback)
            if is_duplicated and self.send_feedback(feedback):
                self.accepted_duplicates.append(feedback)
            if self.replay_log is not None:
                self.replay_log.append(feedback)

    def send_feedback(self, feedback: Feedback) -> bool:
        """Return whether the agent accepts `feedback`."""
        user, decision, reward = feedback
        context = CONTEXTS[user % SEGMENT_COUNT]
        try:
            self.agent.observe(context, decision.action, reward, decision, user)
        except ValueError:
            return False
        return True

    def replace_arms(self) -> None:
        count, first_arm = round(CHURN_FRACTION * len(self.active_arms)), len(self.click_rates)
        self.click_rates = np.vstack([self.click_rates, self.sample_click_rates(count)])
        self.agent.add_arms(count)
        retired, kept = np.split(self.catalog_rng.permutation(self.active_arms), [count])
        self.agent.retire_arms(retired)
        self.active_arms = np.append(kept, first_arm + np.arange(count))

    def save_snapshot(self) -> None:
        self.replay_log = []
        save(self.agent, self.snapshot_path)

    def restart(self) -> None:
        self.agent = load(self.snapshot_path)
        for feedback in self.replay_log:  # the agent refuses those that the snapshot has
            self.send_feedback(feedback)
        self.replay_log = None

    def count_learned_rewards(self) -> int:
        """Return how many rewards have graded the stack's members."""
        regression = self.agent.get_state()["parameters"]["stack"]["regression"]
        return int(regression["reward_count"][0])


def serve_window(
    service: Service, pool: ThreadPoolExecutor, start: int, event: Callable[[], None] | None
) -> float:
    """Serve a window of slates, with `event` in its middle. Return the window's diversity."""
    batch_size, arms_at_start = WINDOW_SLATES // (5 * THREAD_COUNT), service.active_arms
    tasks = [
        partial(service.serve_slates, range(first, first + batch_size))
        for first in range(start, start + WINDOW_SLATES, batch_size)
    ]
    if event:
        tasks.insert(len(tasks) // 2, event)
    results = [future.result() or [] for future in list(map(pool.submit, tasks))]
    counts = np.bincount(list(itertools.chain(*results)), minlength=len(service.click_rates))
    return compute_diversity(counts[np.union1d(arms_at_start, service.active_arms)])


def run_soak(
    agent: GorthaurTarget,
    arm_count: int,
    slate_count: int,
    churn_interval: int = 50_000,
    restart_interval: int = 130_000,
) -> Row:
    """Return the measurements of one run. The counts of slates are multiples of WINDOW_SLATES."""
    diversities, mebibytes = [], []
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(THREAD_COUNT) as pool:
        service = Service(agent, arm_count, Path(directory) / "snapshot.agent")
        for start in range(0, slate_count, WINDOW_SLATES):
            is_churn = start > 0 and start % churn_interval == 0
            is_restart = not is_churn and (start + WINDOW_SLATES) % restart_interval == 0
            event = (
                service.replace_arms if is_churn else service.save_snapshot if is_restart else None
            )
            diversities.append(serve_window(service, pool, start, event))
            if is_restart:
                service.restart()
            mebibytes.append(psutil.Process().memory_info().rss // 2**20)
    while not service.queue.empty():
        service.deliver_next()
    errors = np.array(diversities) - agent.diversity
    distinct_counts = [len(set(items)) for items in service.recent_items.values()]
    return {
        "Arms": arm_count,
        "Target": str(agent.diversity),
        "Windows within 0.01 (%)": 100 * float(np.mean(abs(errors) <= TOLERANCE)),
        "Windows below (%)": 100 * float(np.mean(errors < -TOLERANCE)),
        "Rejected rewards": len(service.rejected),
        "Accepted duplicates": len(service.accepted_duplicates),
        "Learned less sent": service.count_learned_rewards()
        - SLATE_SIZE * len(errors) * WINDOW_SLATES,
        "Median distinct in a user's last 100": statistics.median_low(distinct_counts),
        "Median MiB in each fifth": ", ".join(
            f"{np.median(part):.0f}" for part in np.array_split(mebibytes, min(5, len(errors)))
        ),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slates", type=int, default=1_000_000)
    parser.add_argument("--arms", type=int, nargs="+", default=[100])
    parser.add_argument("--diversity", type=float, nargs="+", default=[0.9])
    parser.add_argument("--user-diversity", type=float)
    parser.add_argument("--churn-interval", type=int, default=50_000)
    arguments = parser.parse_args()
    rows = (
        run_soak(
            GorthaurTarget(target, user_diversity=arguments.user_diversity),
            count,
            arguments.slates,
            arguments.churn_interval,
        )
        for count, target in itertools.product(arguments.arms, arguments.diversity)
    )
    print_table(f"{arguments.slates:,} slates (simulated)", rows)


if __name__ == "__main__":
    main()
