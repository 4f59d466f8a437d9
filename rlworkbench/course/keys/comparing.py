"""Whether a student's result is the expected one."""

from typing import Any

TOLERANCE = 5e-4


def same(result: Any, expected: Any) -> bool:
    result = result.tolist() if hasattr(result, "tolist") else result  # tensors and arrays
    if isinstance(expected, list):
        same_shape = isinstance(result, list | tuple) and len(result) == len(expected)
        return same_shape and all(map(same, result, expected))
    if isinstance(expected, int | float):
        is_number = isinstance(result, int | float)
        return is_number and expected - TOLERANCE <= result <= expected + TOLERANCE
    return isinstance(result, type(expected)) and result == expected
