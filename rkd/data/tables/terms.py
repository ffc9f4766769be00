"""Counting the rows of a text column that have each term: a word, or two neighbouring words."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.runtime.columns import FEWEST_ENCODED, spaced_words
from rkd.student.spelling import GAPS, words

from .cells import among, to_numpy
from .table import Cells

_CHUNK_ROWS = 8192


def commonest_terms(text: Cells, most: int) -> dict[str, int]:
    """Of those that two rows or more have, in sorted order, with how many rows have each.

    Of terms that are equally common, those that sort first are kept.
    """
    text = text.filter(~among(text, GAPS))
    if not len(text):
        return {}
    # The empty word, which ends each row, is 0 since it sorts first. A term is a number in base
    # `len(vocabulary)` with two digits, of which a lone word's second is 0. They sort as text does.
    vocabulary, chunks = _numbered_words(text)
    base = len(vocabulary)
    terms = np.concatenate([_terms_of_rows(numbers, base) for numbers in chunks])
    terms, rows = np.unique(terms, return_counts=True)
    terms, rows = terms[rows > 1], rows[rows > 1]
    kept = np.sort(np.argsort(-rows, kind="stable")[:most])
    firsts, seconds = (vocabulary.take(digits).to_pylist() for digits in divmod(terms[kept], base))
    names = (f"{a} {b}" if b else a for a, b in zip(firsts, seconds, strict=True))
    return dict(zip(names, rows[kept].tolist(), strict=True))


def _numbered_words(text: Cells) -> tuple[Cells, list[Array]]:
    """The distinct words in sorted order, and for each chunk of rows, its words' places there."""
    chunks = []
    for start in range(0, len(text), _CHUNK_ROWS):
        cells = text[start : start + _CHUNK_ROWS]
        spaced = spaced_words(cells) if len(text) >= FEWEST_ENCODED else None
        if spaced is None:
            texts = (" ".join([*words(cell), ""]) for cell in cells.to_pylist())
            spaced = pa.array(texts, pa.large_string())
        chunks.append(pc.split_pattern(spaced, " ").flatten())
    coded = pc.dictionary_encode(pa.chunked_array(chunks)).chunks
    order = to_numpy(pc.sort_indices(vocabulary := coded[-1].dictionary))
    places = np.argsort(order)
    return vocabulary.take(order), [places[to_numpy(chunk.indices)] for chunk in coded]


def _terms_of_rows(numbers: Array, base: int) -> Array:
    """Each row's terms, once each, from the numbers of its words and the 0 that ends it."""
    import scipy.sparse as sp

    starts = np.flatnonzero(numbers)
    alone = numbers[starts] * base
    # A row's last word is paired with 0, and so only repeats itself.
    terms = np.stack([alone, alone + numbers[starts + 1]], axis=1).ravel()
    ends = np.flatnonzero(numbers == 0)
    indptr = np.r_[0, 2 * (ends - np.arange(len(ends)))]
    by_row = sp.csr_array((np.ones(len(terms), bool), terms, indptr), (len(ends), base * base))
    by_row.sum_duplicates()
    return np.asarray(by_row.indices)
