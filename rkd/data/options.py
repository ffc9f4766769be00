"""What the user says about their tables. Importing this is cheap."""

from dataclasses import dataclass
from typing import Literal

DateOrder = Literal["day-first", "month-first", "year-first"]
MOST_ROWS = 200_000


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    id_column: str = "id"
    """The node table's ids."""
    label_column: str = "label"
    """The node table's labels, empty where unknown."""
    weight_column: str | None = None
    """How much each row counts, in training and in the report. It is not a feature."""
    loss_column: str | None = None
    """What each positive row loses unless it is flagged. It is not a feature."""
    loss_is_feature: bool = False
    """The loss is known when you predict, as a payment's amount is, so learn from it too."""
    categorical: tuple[str, ...] = ()
    """Columns to treat as categories, even if they look like numbers."""
    ignore: tuple[str, ...] = ()
    """Columns that are not features."""
    decimal: Literal[".", ","] | None = None
    """The node table's decimal mark, where its cells do not show it."""
    dates: DateOrder | None = None
    """How dates such as 02/11/24 are written, where the cells do not show it."""
    gap: tuple[str, ...] = ()
    """A placeholder that means no value, as COLUMN=VALUE, in a link, number or date column."""
    unlabelled: tuple[str, ...] = ()
    """Labels that mean no label, such as NA or -1. Give '' if only empty cells do."""
    label_case: Literal["merge", "keep"] | None = None
    """Whether labels that differ only in case are one class or several."""
    task: Literal["classification", "regression", "multilabel"] | None = None
    """The kind of label. Needed only where the label column leaves doubt."""
    text: tuple[str, ...] = ()
    """Columns to read as free text."""
    link: tuple[str, ...] = ()
    """Rows that share a value in such a column are neighbours. Implies --student context.
    A,B names two columns of one kind of entity, such as payer and payee."""
    link_case: Literal["merge", "keep"] | None = None
    """Whether linked values that differ only in case are one. By default, names are and ids not."""
    time_column: str | None = None
    """Split by this time or DATE,CLOCK, if there is no split column. Rows hear earlier rows."""
    time_unit: Literal["s", "ms", "us", "ns", "count"] | None = None
    """What the time column's numbers are: so many since 1970, or a count that rises with time."""
    label_time: str | None = None
    """When each label became known: a column of times, or a delay such as 7d or 0s."""
    events: tuple[str, ...] = ()
    """Another table, of timed rows with link columns and no label, as FILE or NAME=FILE."""
    lookup: tuple[str, ...] = ()
    """A table with one row for each value of its first column, as FILE or NAME=FILE."""
    source_column: str | None = None
    """The edge table's column of the nodes that edges start from."""
    target_column: str | None = None
    """The edge table's column of the nodes that edges point at."""
    directed: bool = False
    """Tell the edges that point at a node from those that leave it."""
    edge_type: str | None = None
    """The edge table's column of edge types."""
    edge_weight: str | None = None
    """The edge table's column of edge weights."""
    drop_unknown_edges: bool = False
    """Leave out the edges with an end that is not in the node table."""

    @property
    def most_rows(self) -> int:
        """A larger table is learned from a sample of its rows, which still hear all the others."""
        return MOST_ROWS
