"""Exact, re-checkable fairness verification of decision trees and tree ensembles.

Only the names in `__all__` are public. They are imported on first use, so that the command line
starts without the heavy libraries.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from fairverify._errors import FairVerifyError, InputError

if TYPE_CHECKING:
    from fairverify._api.check import check
    from fairverify._api.crosscheck import crosscheck
    from fairverify._api.demo import demo
    from fairverify._api.envelope import envelope
    from fairverify._api.exact import exact
    from fairverify._api.explain import explain
    from fairverify._api.export import export
    from fairverify._api.individual import individual
    from fairverify._api.mitigate import mitigate
    from fairverify._api.probe import probe
    from fairverify._api.proxies import proxies
    from fairverify._ir.bound import Bound
    from fairverify._report.report import Report

__version__ = "0.1.0"
__all__ = [
    "Bound",
    "FairVerifyError",
    "InputError",
    "Report",
    "check",
    "crosscheck",
    "demo",
    "envelope",
    "exact",
    "explain",
    "export",
    "individual",
    "mitigate",
    "probe",
    "proxies",
]

_TYPES = {"Bound": "_ir.bound", "Report": "_report.report"}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'fairverify' has no attribute {name!r}")
    return getattr(import_module(f"fairverify.{_TYPES.get(name, f'_api.{name}')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
