"""Parsing and extending Vowpal Wabbit's command line, and opening a workspace with it."""

import math
import re
import shlex
from collections import deque
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gorthaur_agents.adapters.libraries import import_optional

_MODEL_OPTION = "-i", "--initial_regressor"
_INTERACTION_OPTIONS = "-q", "--quadratic", "--cubic", "--interactions"
# Each of these takes all arguments up to the next option. Of several models, the first is used.
_LIST_OPTIONS = *_MODEL_OPTION, *_INTERACTION_OPTIONS
# The exploration methods that tuning tries.
EXPLORATION_OPTIONS = (
    *(f"--regcbopt --mellowness {mellowness}" for mellowness in (0.001, 0.01)),
    *(f"--squarecb --gamma_scale {scale}" for scale in (10, 100, 1000)),
    "--cover 4 --psi 0.1 --nounif",
    "--epsilon 0.05",
)
# With more arms, each has too few rewards for its own context weights, which then add noise.
_MAX_ARMS_WITH_CONTEXT_WEIGHTS = 128
# A polynomial with more weights takes milliseconds per round.
_MAX_POLYNOMIAL_WEIGHTS = 2**21
_MIN_HASH_BITS, _MAX_HASH_BITS = 18, 24
_HASH_BUCKETS_PER_WEIGHT = 16


def split_options(options: str) -> list[str]:
    """Split `options` at unquoted whitespace, keep backslashes, and expand `~` in paths."""
    lexer = shlex.shlex(options, posix=True)
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    try:
        tokens = list(lexer)
    except ValueError as error:
        raise ValueError(f"options has an unclosed quote: {options}") from error
    home_prefix = re.compile(r"^(--\w+=|)~(?=[/\\])")
    return [home_prefix.sub(lambda match: f"{match[1]}{Path.home()}", token) for token in tokens]


def split_option(argument: str) -> tuple[str, str]:
    """Return the name and any attached value of `--name=value` or `-nvalue`, or else ("", "")."""
    match = re.fullmatch(r"(--[^=]*)=?(.*)|(-[^\d.])(.*)", argument, re.DOTALL)
    return (match[1] or match[3], match[2] or match[4] or "") if match else ("", "")


def extract_option(arguments: list[str], *names: str) -> tuple[list[str], list[str]]:
    """Return the values of the options with these `names`, and the other arguments."""
    values, other_arguments, queue = [], [], deque(arguments)
    while queue:
        name, value = split_option(argument := queue.popleft())
        if name not in names:
            other_arguments.append(argument)
            continue
        if not (value or queue):
            raise ValueError(f"invalid options: {name} expected one argument")
        values.append(value or queue.popleft())
        while name in _LIST_OPTIONS and queue and not split_option(queue[0])[0]:
            values.append(queue.popleft())
    return values, other_arguments


def read_initial_model(options: str) -> bytes | None:
    """Return the content of the file that -i names, or None without that option."""
    paths, _ = extract_option(split_options(options), *_MODEL_OPTION)
    try:
        return Path(paths[0]).read_bytes() if paths else None
    except OSError as error:
        raise ValueError(
            f"cannot read the model file {paths[0]}: {error.strerror}; "
            "in options, a path that contains spaces needs quotes"
        ) from error


def add_arm_interactions(options: list[str], arm_count: int) -> list[str]:
    """Add the default interactions, and make those of the context alone specific to each arm."""
    terms, options = extract_option(options, *_INTERACTION_OPTIONS)
    terms = [f"{term}a" if set(term) == {"s"} else term for term in terms]
    terms += ["si", "sa"] if arm_count <= _MAX_ARMS_WITH_CONTEXT_WEIGHTS else ["si"]
    return [*options, *(token for term in terms for token in ("--interactions", term))]


def add_polynomial_terms(
    options: list[str], feature_count: int, arm_count: int, max_degree: int, uses_context_id: bool
) -> list[str]:
    """Add the products of up to `max_degree` context features, and hash bits for their weights."""

    def count_weights(degree: int) -> int:
        return arm_count * math.comb(feature_count + degree, degree)

    degree = 1 if uses_context_id else max_degree
    while degree > 1 and count_weights(degree) > _MAX_POLYNOMIAL_WEIGHTS:
        degree -= 1
    for length in range(2, degree + 1):
        options = [*options, "--interactions", "s" * length]
    if extract_option(options, "-b", "--bit_precision")[0]:
        return options
    bit_count = (_HASH_BUCKETS_PER_WEIGHT * count_weights(degree)).bit_length()
    if uses_context_id:  # the number of distinct contexts is unknown
        bit_count = _MAX_HASH_BITS
    return [*options, "-b", str(min(max(bit_count, _MIN_HASH_BITS), _MAX_HASH_BITS))]


def open_workspace(model: bytes | None, options: list[str]) -> Any:
    """Return a workspace for the content of a model file, which replaces any -i option."""
    workspace_class = import_optional("vowpalwabbit", "peers").Workspace
    if model is None:
        return workspace_class(arg_list=options)
    _, options = extract_option(options, *_MODEL_OPTION)
    with TemporaryDirectory() as directory:
        (path := Path(directory) / "model").write_bytes(model)
        return workspace_class(arg_list=[*options, "-i", str(path)])
