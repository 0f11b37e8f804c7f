"""Reproduction of the Gorthaur-EXP3 paper's tables, figures and claims."""

from gorthaur_gym.reproduction.experiment import Reproduction, reproduce

__all__ = ["Reproduction", "reproduce"]
