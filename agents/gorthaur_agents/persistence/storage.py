"""Saving and loading agents.

A file is a zip of NumPy arrays. The array `header` is JSON with the format version and either the
agent's record or the key of its pickle.
"""

import json
import os
import zlib
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from gorthaur_agents.core.migration import FORMAT_VERSION, is_outdated
from gorthaur_agents.persistence.pickling import pickle_agent, unpickle_agent
from gorthaur_agents.persistence.pretrained import Pretrained
from gorthaur_agents.persistence.records import NotBuiltInError, RecordReader, RecordWriter
from gorthaur_gym.core.agent import Agent, check_is_agent, get_label
from gorthaur_gym.core.atomic import atomic_write
from gorthaur_gym.core.locking import lock_agent
from gorthaur_gym.core.training import mark_loaded

_FORMAT_NAME = "gorthaur-agent"
_DECODING_ERRORS = (
    *(BadZipFile, EOFError, zlib.error, NotImplementedError),
    *(AttributeError, LookupError, TypeError, ValueError),
)


def save(agent: Agent, path: str | os.PathLike[str]) -> None:
    """Write an agent atomically, with its pending decisions and random state.

    Args:
        agent: Any agent. One with a part that is not built in is stored as a pickle.
        path: The file to write or replace.

    Raises:
        TypeError: If `agent` is not an agent.
        OSError: If the file cannot be written. An existing one is then unchanged.
    """
    check_is_agent(agent)
    writer = RecordWriter()
    with lock_agent(agent):  # the compression and the write do not block other threads
        try:
            body = {"agent": writer.encode_agent(agent)}
        except NotBuiltInError:
            writer = RecordWriter()
            body = {"pickle": writer.encode_array(np.frombuffer(pickle_agent(agent), np.uint8))}
    header = json.dumps({"format": _FORMAT_NAME, "version": FORMAT_VERSION, **body})
    with atomic_write(Path(path)) as file:
        np.savez_compressed(file, header=np.frombuffer(header.encode(), np.uint8), **writer.arrays)


def load(path: str | os.PathLike[str], *, allow_pickle: bool = False) -> Any:
    """Read an agent, which resumes exactly where it was saved.

    Args:
        path: A file that `save` wrote, in this or any earlier format.
        allow_pickle: Whether to load an agent that is not built in, which runs code from the file.

    Returns:
        The agent.

    Raises:
        ValueError: If the file is invalid, has a newer format, or needs `allow_pickle`.
        OSError: If the file cannot be read.
    """
    agent = _read_agent(path, allow_pickle)
    if not isinstance(agent, Pretrained):
        mark_loaded(agent)
    return agent


def load_pretrained(path: Any, allow_pickle: bool = False) -> Pretrained:
    """A saved agent that starts each run from its training; FILE.agent is short for it."""
    is_path = isinstance(path, str | os.PathLike)  # `make_agent` also passes a loaded agent
    agent = _read_agent(path, allow_pickle) if is_path else path
    name = str(path) if is_path else get_label(agent)
    agent = agent if isinstance(agent, Pretrained) else Pretrained(agent)
    agent.name = name
    return agent


def _read_agent(path: str | os.PathLike[str], allow_pickle: bool) -> Any:
    with Path(path).expanduser().open("rb") as file:
        try:
            arrays = np.lib.npyio.NpzFile(file, allow_pickle=False)
            header = json.loads(arrays["header"].tobytes())
            if header["format"] != _FORMAT_NAME:
                raise ValueError(f"its format is {header['format']!r}")
            if is_supported := header["version"] <= FORMAT_VERSION:
                reader_class, unpickle = _get_decoders(header["version"])
                if "agent" in header:
                    return reader_class(arrays, is_outdated(header)).decode_value(header["agent"])
                pickled = arrays[header["pickle"]["array"]].tobytes()
        except _DECODING_ERRORS as error:
            raise ValueError(
                f"cannot load {path}: it is truncated, corrupt or not a saved agent ({error})"
            ) from error
    if not is_supported:
        raise ValueError(
            f"{path} has format version {header['version']}, newer than the {FORMAT_VERSION} "
            "that this Gorthaur Gym reads; upgrade it"
        )
    if not allow_pickle:
        raise ValueError(
            f"{path} contains an agent that is not built in, and loading it runs code from the "
            "file; if you trust it, call load(path, allow_pickle=True)"
        )
    return unpickle(pickled)


def _get_decoders(version: int) -> tuple[type[RecordReader], Any]:
    if version > 1:
        return RecordReader, unpickle_agent
    from gorthaur_agents.persistence.format1.records import Format1Reader
    from gorthaur_agents.persistence.format1.unpickling import unpickle_format1

    return Format1Reader, unpickle_format1
