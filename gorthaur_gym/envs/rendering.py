"""The render modes."""

from typing import Any

from gorthaur_gym.envs.snapshot import Snapshot

RENDER_MODES = ("ansi", "rgb_array", "human")


def render_snapshot(snapshot: Snapshot, render_mode: str) -> Any:
    """Return the frame for `render_mode`; "human" prints the text and returns None."""
    if render_mode == "rgb_array":
        from gorthaur_gym.envs.image import draw_snapshot  # imports Pillow

        return draw_snapshot(snapshot)
    text = "\n".join(snapshot.format_lines()) + "\n"
    if render_mode == "ansi":
        return text
    print(text)
    return None
