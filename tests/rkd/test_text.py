"""A long text column is counted and encoded in bulk, as the reference does it row by row."""

from collections import Counter
from unittest import mock

import numpy as np
import pyarrow as pa
from hypothesis import example, given
from hypothesis import strategies as st

from rkd.base.arrays import to_dense
from rkd.data.tables import encode as encoding
from rkd.data.tables import terms as counting
from rkd.data.tables.table import Table
from rkd.student.encoding import Column, Encoding
from rkd.student.spelling import GAPS, SPACES, terms

PIECES = [
    *"ab1Z ,-\0éÉß中ก😀ﷺ",
    "  ",
    "e\u0301",
    "NA",
    "long" * 5,
    "long" * 4 + "lone",
    "a b " * 30,
]
TEXTS = st.lists(
    st.lists(st.sampled_from(PIECES), max_size=12).map("".join), min_size=1, max_size=9
)
TOO_MANY_ACCENTS = "a" + "\u0301" * 99 + "\u0316"


@given(TEXTS, st.sampled_from([3, 1000]), st.sampled_from([0, 1000]))
@example([TOO_MANY_ACCENTS] * 2 + ["b c"] * 3, 1000, 0)
def test_terms_are_counted_as_the_reference_counts_them(texts, most, fewest_compiled):
    rows = Counter(term for text in texts if text not in GAPS for term in set(terms(text)))
    shared = sorted((t for t in rows if rows[t] > 1), key=lambda term: (-rows[term], term))
    with mock.patch.multiple(counting, FEWEST_ENCODED=fewest_compiled, _CHUNK_ROWS=4):
        counted = counting.commonest_terms(pa.array(texts, pa.large_string()), most)
    assert list(counted.items()) == [(term, rows[term]) for term in sorted(shared[:most])]


@given(TEXTS, st.sampled_from(["full", "ascii"]))
@example([TOO_MANY_ACCENTS], "full")
def test_a_long_column_is_encoded_as_its_rows_are(texts, folding):
    values = sorted({"a", *(term for text in texts[::2] for term in terms(text, folding))})
    weights = [1 + place / 7 for place in range(len(values))]
    column = Column("t", "text", len(values), values=values, weights=weights, folding=folding)
    expected = np.zeros((len(texts), len(values)))
    for row, text in zip(expected, texts, strict=True):
        entries = column.entries(text.strip(SPACES))
        row[list(entries)] = list(entries.values())
    table = Table("t", {"t": pa.array(texts)}, len(texts))
    with mock.patch.object(encoding, "FEWEST_ENCODED", 0):
        x = encoding.encode(table, Encoding("id", [column]), len(values)).x
    np.testing.assert_allclose(to_dense(x), expected, atol=1e-6)
