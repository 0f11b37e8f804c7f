"""Compare agents by off-policy evaluation on a simulated click log."""

import numpy as np
import pandas as pd

import gorthaur_gym as gg

ROUND_COUNT = 30_000
DEVICES, TOPICS = ["phone", "tablet", "desktop"], ["sport", "cooking", "finance"]
CLICK_RATES = np.array([[0.12, 0.04, 0.02], [0.03, 0.10, 0.03], [0.04, 0.03, 0.11]])
PROPENSITIES = np.array([0.6, 0.25, 0.15])  # the logging policy favours sport

rng = np.random.default_rng(0)
devices, topics = rng.integers(3, size=ROUND_COUNT), rng.choice(3, ROUND_COUNT, p=PROPENSITIES)
log = pd.DataFrame(
    {
        "device": np.take(DEVICES, devices),
        "item": np.take(TOPICS, topics),
        "click": rng.random(ROUND_COUNT) < CLICK_RATES[devices, topics],
        "propensity": PROPENSITIES[topics],
    }
)
columns = ["agent", "estimator", "accuracy", "low", "high", "effective_size", "rounds"]
agents = ["thompson-sampling", "linucb"]

print("Learning online, from an untrained state:")
print(gg.replay(log, agents)[columns].round(3).to_string(index=False))

print("\nTrained on the first half of the log, then frozen:")
print(gg.replay(log, agents, train=0.5)[columns].round(3).to_string(index=False))

print(f"\nThe optimal policy's click-through rate is {CLICK_RATES.max(axis=1).mean():.3f}.")
