"""The reprompter, which is in `reprompts`."""

from rlworkbench.sdpo.reprompts import Reprompter as Reprompter
