"""Kinds of setting. A recipe checks each value against its kind."""

from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

Count = Annotated[int, Field(ge=1, le=10**9)]
Whole = Annotated[int, Field(ge=0, le=10**12)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Function = str | Callable[..., Any]  # a built-in's name, file.py:function, or the function
