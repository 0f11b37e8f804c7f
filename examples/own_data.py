"""Compare agents on CSV files of ratings and users, then recommend to a cold-start user.

The tea ratings in examples/data are simulated. The equivalent command is:

    gorthaur run examples/data/made-up-ratings.csv linucb --simulated \\
        --users examples/data/made-up-users.csv --threshold 4 --unrated masked --holdout 0.25
"""

import tempfile
from pathlib import Path

import gymnasium as gym

import gorthaur_gym as gg

DATA_DIRECTORY = Path(__file__).parent / "data"

dataset = gg.Dataset.from_ratings(
    DATA_DIRECTORY / "made-up-ratings.csv",
    users=DATA_DIRECTORY / "made-up-users.csv",
    threshold=4,  # ratings of 4 and 5 give reward 1
    unrated="masked",  # only the items that a user rated are available
    simulated=True,  # omit for real data
)
print(dataset)
print("features:", ", ".join(dataset.feature_names))

env = gym.make("Table-v0", dataset=dataset, horizon=5000)
for name in ("random", "thompson-sampling", "linucb"):
    agent = gg.make_agent(name)
    result = gg.run(env, agent, holdout=0.25)
    print(f"{result}, on new users {result.new_user_accuracy:.3f}")

# The last agent is now trained. The encoder maps a new user's attributes to a context.
with tempfile.TemporaryDirectory() as directory:
    dataset.encoder.save(Path(directory, "encoder.json"))
    encoder = gg.Encoder.load(Path(directory, "encoder.json"))
new_user = {"age": 67, "drinks": "evening", "sugar": "no"}
print(f"{new_user} gets {dataset.arm_names[agent.act(encoder.apply(new_user))]}")
