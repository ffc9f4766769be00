"""Array types, importable without torch."""

from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
Csr: TypeAlias = Any  # scipy.sparse.csr_array
Matrix: TypeAlias = Any  # a NumPy array or a Csr, one row per node
