"""The registered ids: presets of the table environment."""

import inspect
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import FrameType
from typing import Any, NamedTuple

import gymnasium as gym

from gorthaur_gym.core.validation import check_count
from gorthaur_gym.core.wrappers import limit_horizon
from gorthaur_gym.datasets.dataset import Dataset
from gorthaur_gym.envs.drifts import DocumentLife, Drift, PopulationShift, SensorLoss
from gorthaur_gym.envs.drifts.registry import make_drifts
from gorthaur_gym.envs.named_protocols import COLD_START, HISTORY
from gorthaur_gym.envs.protocol import PROTOCOL_OPTIONS, Fatigue, Protocol
from gorthaur_gym.envs.scenario import MAX_HORIZON
from gorthaur_gym.envs.table import TableEnv
from gorthaur_gym.envs.vector import TableVectorEnv
from gorthaur_gym.envs.vector_base import BaseVectorEnv

SIMULATED_PREFIX = "sim/"
_PRESET_OPTIONS = ("horizon", "arrival_order", "expose_user_id")


class Preset(NamedTuple):
    summary: str
    loader: str  # "module:function" in gorthaur_gym.catalog
    synthetic_loader: str | None = None  # the loader of the "sim/" id
    drifts: tuple[Drift, ...] = ()
    horizon: int = 50_000
    arrival_order: str = "sample"
    expose_user_id: bool = False
    protocol: Protocol = Protocol()


_make_rsasm = partial(
    Preset, loader="loaders.rsasm:load_dataset", synthetic_loader="simulated.rsasm:load_dataset"
)


def _make_pmlb(name: str, summary: str) -> Preset:
    return Preset(summary, f"loaders.pmlb:load_{name}", horizon=10_000, arrival_order="shuffle")


def _make_stream(name: str, summary: str, row_count: int) -> Preset:
    loader = f"loaders.drift_streams:load_{name}"
    return Preset(summary, loader, horizon=row_count, arrival_order="time")


_make_movielens = partial(
    Preset,
    loader="loaders.movielens:load_dataset",
    synthetic_loader="simulated.movielens:load_dataset",
    expose_user_id=True,
)
_make_history = partial(
    Preset, horizon=MAX_HORIZON, arrival_order="visits", expose_user_id=True, protocol=HISTORY
)

PRESETS = {
    "Control-v0": Preset(
        "Four synthetic groups, each with one optimal arm", "loaders.control:load_dataset"
    ),
    "RSASM-v0": _make_rsasm("City services in Angers: 55 features, 18 arms"),
    "RSASM-Sparse-v0": Preset(
        "RS-ASM without preferences and hobbies",
        "loaders.rsasm:load_sparse_dataset",
        "simulated.rsasm:load_sparse_dataset",
    ),
    "RSASM-Season-v0": _make_rsasm(
        "RS-ASM; population shift at 50%", drifts=(PopulationShift(0.5),)
    ),
    "RSASM-LS10kT-v0": _make_rsasm("RS-ASM; sensor loss from 20%", drifts=(SensorLoss(0.2),)),
    "RSASM-LS10k30k-v0": _make_rsasm(
        "RS-ASM; sensor loss from 20% to 60%", drifts=(SensorLoss(0.2, until=0.6),)
    ),
    "Food-v0": Preset(
        "Dishes, from files that you import",
        "loaders.food:load_dataset",
        "simulated.food:load_dataset",
    ),
    "MovieLens-v0": Preset(
        "1,682 films; an unrated film has reward 0",
        "loaders.movielens:load_dataset",
        "simulated.movielens:load_dataset",
    ),
    "MovieLens-Rated-v0": Preset(
        "1,682 films; only those that the user rated are available",
        "loaders.movielens:load_rated_dataset",
        "simulated.movielens:load_rated_dataset",
    ),
    "Jester-v0": Preset(
        "100 jokes and no context",
        "loaders.jester:load_dataset",
        "simulated.jester:load_dataset",
        horizon=100_000,
    ),
    "MovieLens-ColdStart-v0": _make_movielens(
        "40 rounds with each new user", arrival_order="shuffle", protocol=COLD_START
    ),
    "MovieLens-Fatigue-v0": _make_movielens(
        "New users who leave when genres repeat; leaving is simulated",
        arrival_order="shuffle",
        protocol=replace(COLD_START, episode_length=30, fatigue=Fatigue(4, 1)),
    ),
    "MovieLens-Slate-v0": _make_movielens(
        "Slates of 10 films, without repeats",
        horizon=10_000,
        protocol=Protocol(allow_repeats=False, slate_size=10),
    ),
    "Jester-ColdStart-v0": Preset(
        "40 rounds with each new user, among those who rated all jokes",
        "loaders.jester:load_complete_dataset",
        horizon=100_000,
        arrival_order="shuffle",
        expose_user_id=True,
        protocol=COLD_START,
    ),
    "RSASM-Slate-v0": _make_rsasm(
        "RS-ASM with slates of 3", expose_user_id=True, protocol=Protocol(slate_size=3)
    ),
    "Mushroom-v0": Preset(
        "Edible or poisonous: 117 features, 2 arms", "loaders.mushroom:load_dataset"
    ),
    "Adult-v0": Preset("Census records, with 14 occupations as arms", "loaders.adult:load_dataset"),
    "Situations-v0": Preset(
        "Simulated mobile readers; documents appear and expire",
        "simulated.situations:load_dataset",
        drifts=(DocumentLife(),),
    ),
    "Shuttle-v0": _make_pmlb("shuttle", "Space shuttle states: 9 real features, 7 arms"),
    "Letter-v0": _make_pmlb("letter", "Capital letters: 16 real features, 26 arms"),
    "Magic-v0": _make_pmlb("magic", "Gamma or hadron showers: 10 real features, 2 arms"),
    "Pendigits-v0": _make_pmlb("pendigits", "Handwritten digits: 16 real features, 10 arms"),
    "Satimage-v0": _make_pmlb("satimage", "Land cover: 36 real features, 6 arms"),
    "MNIST-v0": _make_pmlb("mnist", "Images of digits: 784 real features, 10 arms"),
    "Electricity-v0": _make_stream("electricity", "Real drift: a price rises or falls", 45_312),
    "Weather-v0": _make_stream("weather", "Real drift: rain or no rain", 18_159),
    "Rialto-v0": _make_stream("rialto", "Real drift: ten buildings in changing light", 82_250),
    "DePaulMovie-v0": Preset(
        "79 films rated by time, location and companion; exposes user ids",
        "loaders.depaulmovie:load_dataset",
        horizon=10_000,
        expose_user_id=True,
    ),
    "MovieLens-History-v0": _make_history(
        "The last fifth of 100,000 film ratings, visit by visit", "loaders.movielens:load_history"
    ),
    "MovieTweetings-History-v0": _make_history(
        "Tweeted ratings of 10,506 films, visit by visit", "loaders.movietweetings:load_dataset"
    ),
    "OnlineRetail-History-v0": _make_history(
        "A shop's orders of 3,665 products, visit by visit", "loaders.online_retail:load_dataset"
    ),
    "KuaiRand-v0": Preset(
        "Slates of 5 among each user's randomly exposed videos",
        "loaders.kuairand:load_dataset",
        arrival_order="shuffle",
        expose_user_id=True,
        protocol=Protocol(slate_size=5, warm_start_fraction=1.0),
    ),
    "sim/Shop-History-v0": _make_history(
        "A simulated shop with trends, seasons and new items", "simulated.shop:load_dataset"
    ),
    "sim/Catalog-v0": Preset(
        "10,000 simulated items with features and categories; items appear and retire",
        "simulated.catalog:load_dataset",
        drifts=(DocumentLife(share=0.5, fade=0.0, steps=20),),
        horizon=10_000,
    ),
}


def get_presets() -> dict[str, Preset]:
    """Return the preset of every id with a built-in dataset, including the "sim/" ids."""
    synthetic_presets = {
        SIMULATED_PREFIX + env_id: preset._replace(
            summary=f"Simulated twin of {env_id}",
            loader=preset.synthetic_loader,
            synthetic_loader=None,
        )
        for env_id, preset in PRESETS.items()
        if preset.synthetic_loader
    }
    return PRESETS | synthetic_presets


def load_dataset(env_id: str) -> Dataset:
    from gorthaur_gym.catalog.downloads import MissingDataError

    preset = get_presets()[env_id]
    module, function = preset.loader.split(":")
    try:
        return getattr(import_module(f"gorthaur_gym.catalog.{module}"), function)()
    except MissingDataError as error:
        raise MissingDataError(
            error.reason, preset.synthetic_loader and SIMULATED_PREFIX + env_id
        ) from None


def make_preset(preset: str | None = None, **options: Any) -> TableEnv:
    """Build the environment of an id, as its entry point. `preset` is None for Table-v0."""
    step_limit = _read_step_limit(inspect.currentframe())
    return TableEnv(**_build_options(preset, step_limit, **options))


# `gym.make` reads this to provide the `_list` render modes.
make_preset.metadata = TableEnv.metadata  # type: ignore[attr-defined]


def make_preset_vector(
    preset: str | None = None, max_episode_steps: int | None = None, **options: Any
) -> BaseVectorEnv:
    """Build the vector environment of an id, as its vector entry point."""
    options = _build_options(preset, max_episode_steps, **options)
    if not (_build_protocol(options).is_interactive or options.get("arrival_order") == "visits"):
        return TableVectorEnv(**options)
    from gorthaur_gym.envs.session_vector import SessionVectorEnv  # loads Numba

    return SessionVectorEnv(step_limit=max_episode_steps, **options)


def _build_protocol(options: dict[str, Any]) -> Protocol:
    return Protocol(**{name: options[name] for name in PROTOCOL_OPTIONS if name in options})


def _read_step_limit(frame: FrameType | None) -> int | None:
    """Return the step limit of the `gym.make` call that invoked the entry point in `frame`.

    Drift times are fractions of the horizon, but Gymnasium passes `max_episode_steps` only to its
    TimeLimit wrapper, and has no hook through which an environment could learn it. This reads
    only the documented parameters of `gym.make`. Without them, an id keeps its own horizon.
    """
    caller = frame and frame.f_back
    if not caller or caller.f_code is not gym.make.__code__:
        return None
    arguments = inspect.getargvalues(caller).locals
    step_limit, env_id = arguments.get("max_episode_steps"), arguments.get("id")
    spec = gym.registry.get(env_id.rpartition(":")[2]) if isinstance(env_id, str) else env_id
    return getattr(spec, "max_episode_steps", None) if step_limit is None else step_limit


def _build_options(preset: str | None, step_limit: int | None, **options: Any) -> dict[str, Any]:
    """Return the arguments of the environment. The user's drifts follow the preset's."""
    if preset is not None:
        options = vars(get_presets()[preset].protocol) | options
    if step_limit not in (None, -1):  # -1 disables Gymnasium's TimeLimit
        check_count("max_episode_steps", step_limit, 1, MAX_HORIZON)
        if options.get("episode_length") is not None:
            options |= vars(_build_protocol(options).limit_episode_length(step_limit))
        else:
            check_count("horizon", options.setdefault("horizon", step_limit), 1, MAX_HORIZON)
            options["horizon"] = limit_horizon(options["horizon"], step_limit)
    if preset is None:
        return options
    if "dataset" in options:
        raise ValueError(f"{preset} does not accept the dataset option; use Table-v0")
    defaults = get_presets()[preset]
    options["drifts"] = defaults.drifts + make_drifts(options.get("drifts", ()))
    default_options = {name: getattr(defaults, name) for name in _PRESET_OPTIONS}
    return {"dataset": load_dataset(preset)} | default_options | options


def register_ids() -> None:
    register = partial(
        gym.register,
        entry_point=f"{__name__}:make_preset",
        vector_entry_point=f"{__name__}:make_preset_vector",
        # The environment performs both checks, so gym.make need not wrap it.
        order_enforce=False,
        disable_env_checker=True,
    )
    register("Table-v0")
    for env_id in get_presets():
        register(env_id, kwargs={"preset": env_id})
