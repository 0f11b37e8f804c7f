"""The keyword options that the importers share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from gorthaur_gym.core.validation import check_choice
from gorthaur_gym.datasets.arguments import as_ontology, infer_dataset_name
from gorthaur_gym.encoding import NUMERIC_ENCODINGS

if TYPE_CHECKING:
    from gorthaur_gym.situations import Ontology
    from gorthaur_gym.tabular.reading import Source


@dataclass(kw_only=True)
class ImportOptions:
    """The options of `Dataset.from_labels`, `from_ratings` and `from_events`.

    Args:
        column_names: The names of all columns of a file that has no header.
        timestamp: The column of times, in any format; "" selects none. It is then not a feature,
            and an invalid or missing time is an error. By default, a column named `timestamp` is
            read, and in a labelled table it remains a feature. An invalid time there is an error
            in an event log or with `repeats` "first" or "last", and otherwise a warning.
        incomplete: For a row without its user, item, rating, event type or label: "error", or
            "skip" to leave it out and log the count. Rows without their time are then skipped too.
        bins: The maximum number of bins for a column of numbers or dates.
        numeric_encoding: For numbers and dates: one-hot quantile "bins", or "standardize".
        ignore: Columns to exclude from the features.
        categorical: Columns in which each value is a category. See `gorthaur_gym.Encoder.fit`.
        tags: Columns of tag lists, such as `11,24`.
        decimal: The decimal mark, "." or ",", for ambiguous numbers such as 1,234.
        encoding: The codec of the text files, if it is neither Unicode nor Windows-1252.
        ontology: An `Ontology` or its path. A column named after a tree holds its concepts.
        name: The dataset's name in results. Default: the file name.
        simulated: Whether the data is synthetic.
    """

    column_names: Sequence[str] | None = None
    timestamp: str | None = None
    incomplete: str = "error"
    bins: int = 4
    numeric_encoding: str = "bins"
    ignore: str | Iterable[str] = ()
    categorical: str | Iterable[str] = ()
    tags: str | Iterable[str] = ()
    decimal: str | None = None
    encoding: str | None = None
    ontology: "Ontology | Source | None" = None
    name: str | None = None
    simulated: bool = False

    def __post_init__(self) -> None:
        check_choice("numeric_encoding", self.numeric_encoding, NUMERIC_ENCODINGS)
        check_choice("value of incomplete", self.incomplete, ("error", "skip"))
        self.ontology = as_ontology(self.ontology, self.encoding)

    @property
    def text_format(self) -> dict[str, Any]:
        """The arguments of `read_table` that apply to every table. @private"""
        return {"decimal": self.decimal, "encoding": self.encoding}

    @property
    def timestamp_column(self) -> str:
        """The name of the column of times. @private"""
        return "timestamp" if self.timestamp is None else str(self.timestamp)

    @property
    def required_timestamp_columns(self) -> list[str]:
        """The column that the option `timestamp` names, if any. @private"""
        return [] if self.timestamp in (None, "") else [self.timestamp_column]

    def get_metadata(self, source: Any, default_name: str) -> dict[str, Any]:
        """Return the `Dataset` arguments that do not depend on the content of `source`.

        @private
        """
        name = self.name or infer_dataset_name(source, default_name)
        return {"ontology": self.ontology, "name": name, "simulated": self.simulated}


@dataclass(kw_only=True)
class InteractionOptions(ImportOptions):
    """The options of `Dataset.from_ratings` and `from_events`, besides `ImportOptions`.

    Args:
        context_columns: Columns that describe the situation of each rating or event. A row of
            the dataset is then a user in a situation. Their features follow those of `users`.
        unrated: Whether an item without a rating or event has reward "zero" or is "masked".
        unlisted: For an id that is not in `users` or `items`: "error", or "missing" values.
        lookalikes: For near-duplicate ids such as `Tea` and `tea`: "error", or "apart" to treat
            them as distinct. They are always distinct if `users` or `items` lists both.
        user: The column of user ids; case and whitespace are ignored.
        item: The column of item ids.
        users_column_names: `column_names` for the users file.
        items_column_names: `column_names` for the items file.
        users_key: The id column of the users table. Default: the one named like `user`, or else a
            name such as `user_id` or `id`.
        items_key: The id column of the items table, with the corresponding default.
    """

    context_columns: str | Iterable[str] = ()
    unrated: str = "zero"
    unlisted: str = "error"
    lookalikes: str = "error"
    user: str = "user"
    item: str = "item"
    users_column_names: Sequence[str] | None = None
    items_column_names: Sequence[str] | None = None
    users_key: str | None = None
    items_key: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("value of unrated", self.unrated, ("zero", "masked"))
        check_choice("value of unlisted", self.unlisted, ("error", "missing"))
        check_choice("value of lookalikes", self.lookalikes, ("error", "apart"))
