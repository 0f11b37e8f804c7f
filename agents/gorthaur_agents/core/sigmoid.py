"""A logistic function for loops over the arms."""

from gorthaur_gym.compiled import vector_kernel


@vector_kernel
def compute_sigmoid(logit: float) -> float:
    """Return 1/(1 + exp(−logit)), with exp as a cubic to the 64th power, which vectorizes."""
    x = min(max(-logit, -20.0), 20.0) / 64
    power = 1 + x * (1 + x * (1 / 2 + x / 6))
    for _ in range(6):
        power *= power
    return 1 / (1 + power)
