"""Recommend documents by situation, on simulated data, and plot the calibration of ε."""

import pandas as pd

import gorthaur_gym as gg
from gorthaur_agents import LinearizedEpsilonGreedy
from gorthaur_gym.situations import Locator

agent = LinearizedEpsilonGreedy()
result = gg.run("Situations-v0", agent, seed=0)
print(result)
print(f"accuracy in critical situations: {result.critical_accuracy:.3f}")

places = pd.DataFrame({"concept": ["office"], "latitude": [47.4712], "longitude": [-0.5518]})
contacts = pd.DataFrame({"contact": ["Accounts team"], "concept": ["colleague"]})
locator = Locator(places, contacts, timezone="Europe/Paris")
situation = locator.situation("2024-03-08T08:30:00Z", (47.4714, -0.5520), "Accounts team")
context = agent.problem.ontology.encode(situation)

calibration = agent.calibration(context)
print(situation)
print(f"threshold {calibration.threshold:.3f}, exploitation probability {calibration.epsilon:.2f}")
print("slate of three documents:", agent.recommend(context, 3))
figure = agent.plot(context)
figure.suptitle("Situations-v0 (simulated)")
figure.savefig("calibration.png")
print("wrote calibration.png")
