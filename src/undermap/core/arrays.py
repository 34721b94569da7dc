"""Names for the kinds of array that pass between packages."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Flags = NDArray[np.bool_]
Array = NDArray[Any]

# What a model file can hold: JSON values and numeric arrays, in dictionaries and lists nested to any depth.
State = dict[str, Any]
