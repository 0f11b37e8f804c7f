"""Cells that contain several tags, such as `Action|Comedy` or `["Action", "Comedy"]`."""

import re
from collections.abc import Collection, Sequence

from gorthaur_gym.tabular.categories import normalize_category

_SEPARATORS = "|;,/"  # in order of precedence

# The elements of a list as Python, NumPy, JSON or PostgreSQL print it.
_ELEMENT = re.compile(
    r"""[\s,]*+(?:
        (?:np\.str_\()?(?P<quote>['"])(?P<quoted>(?:\\.|(?!(?P=quote)).)*+)(?P=quote)\)?
        | (?P<unquoted>[^\s,'"\[\]{}:][^,"\[\]{}]*+)
    )[\s,]*+""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\(?:u([0-9a-fA-F]{4})|(.))")
_NUMBERS = re.compile(r"(?:-?\d[.\d]*+(?:\s+|$))+")
_HTML_ENTITY = re.compile(r"&#?\w+;")


def parse_list(text: str) -> list[str] | None:
    """Return the elements of a bracketed list, or None if `text` is not one.

    >>> parse_list("['Sci-Fi' 'Film noir']"), parse_list("{a,b}"), parse_list("(0, 10]")
    (['Sci-Fi', 'Film noir'], ['a', 'b'], None)
    """
    is_tuple = text == "()" or (text.startswith(("('", '("')) and text.endswith(")"))
    if not (is_tuple or text[:1] + text[-1:] in ("[]", "{}")):
        return None
    body, position, elements = text[1:-1].strip(), 0, []
    while position < len(body):
        if not (match := _ELEMENT.match(body, position)):
            return None
        position = match.end()
        if match["quote"]:
            elements.append(_ESCAPE.sub(_unescape_match, match["quoted"]).strip())
        elif _NUMBERS.fullmatch(match["unquoted"]):  # NumPy prints no commas
            elements += match["unquoted"].split()
        else:
            elements.append(match["unquoted"].strip())
    return elements


def _unescape_match(match: re.Match[str]) -> str:
    code_point = int(match[1] or "0", 16)
    is_character = match[1] and not 0xD800 <= code_point < 0xE000
    return chr(code_point) if is_character else match[2] or match[0]


def split_tags(text: str, separators: str) -> list[str]:
    """Return the tags of a bracketed list, or of `text` split at each of `separators`."""
    if (tags := parse_list(text)) is None:
        tags = re.split(f"[{re.escape(separators)}]", text) if separators else [text]
    return list(filter(None, map(str.strip, tags)))


def get_separators(column: str, labels: Collection[str] = ()) -> str:
    """Return the candidate separators of `column`, without those that occur in `labels`.

    RecBole's `token_seq` type declares spaces.
    """
    candidates = " " if column.endswith(":token_seq") else _SEPARATORS
    return "".join(each for each in candidates if not any(each in label for label in labels))


def infer_tags(texts: Sequence[str], separators: str = _SEPARATORS) -> list[list[str]] | None:
    """Return the tags in each of a column's non-missing `texts`, or None if it has no tag lists.

    >>> infer_tags(["a, b", "b"]), infer_tags(["Lyon, France", "Oslo, Norway"])
    ([['a', 'b'], ['b']], None)
    """
    list_count = sum(parse_list(text) is not None for text in texts)
    is_tag_column = 2 * list_count > len(texts)
    used_separators, tags = "", set(texts)
    for separator in separators:
        if _is_separator(separator, tags, is_secondary=bool(used_separators)):
            is_tag_column = True
            used_separators += separator
            tags = {tag for text in texts for tag in split_tags(text, used_separators)}
    return [split_tags(text, used_separators) for text in texts] if is_tag_column else None


def _is_separator(separator: str, texts: Collection[str], *, is_secondary: bool) -> bool:
    """Return whether `separator` separates tags in `texts`, and is not part of their names."""
    if not any(separator in text for text in texts):
        return False
    if separator == ";" and any(map(_HTML_ENTITY.search, texts)):
        return False
    rows = [
        [normalize_category(tag) for tag in split_tags(text, separator)]
        for text in texts
        if parse_list(text) is None
    ]
    trailing_tags = {tag for row in rows for tag in row[1:]}
    if not trailing_tags:
        return False
    if is_secondary:  # a column with mixed separators: each part must also occur alone
        return {tag for row in rows for tag in row} == {row[0] for row in rows if len(row) == 1}
    if separator in "|; ":
        return True
    if separator == "/" and not all(any(map(str.isalpha, tag)) for tag in trailing_tags):
        return False  # dates and fractions
    # A tag occurs at any position, unlike the fields of `Lyon, France` or `Yes, often`.
    leading_tags = {row[0] for row in rows if row}
    return 2 * len(trailing_tags & leading_tags) >= len(trailing_tags)
