"""Finding, decoding, splitting and augmenting pictures.

Called as `sightsmith.data(DATA, ...)`, it returns what `sightsmith data --json` prints.
`help(sightsmith.data.summary.summarise)` lists the arguments.
"""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


class _Callable(ModuleType):
    """Each command is a function of the same name, and this package has the name of one."""

    @property
    def __wrapped__(self) -> Callable[..., dict[str, Any]]:
        from sightsmith.data.summary import summarise

        return summarise

    def __call__(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        return self.__wrapped__(*args, **kwargs)


sys.modules[__name__].__class__ = _Callable
