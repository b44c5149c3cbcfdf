"""Recognises a library's classes by name, so that no library has to be imported for it."""

from collections.abc import Container

from fairverify._errors import InputError, listing

# What a subclass may redefine without changing how a fitted object predicts.
_HARMLESS = frozenset({"fit", "partial_fit", "score", "get_params", "set_params"})


def known_type(instance: object, known: Container[str]) -> str | None:
    """The nearest of the object's classes that is known, written as `package.Class`."""
    lineage = type(instance).__mro__
    for depth, base in enumerate(lineage):
        name = f"{base.__module__.partition('.')[0]}.{base.__name__}"
        if name in known:
            namespaces = [vars(own) for own in lineage[:depth]] + [
                getattr(instance, "__dict__", {})
            ]
            redefined = {key for space in namespaces for key in space if _is_behaviour(base, key)}
            if redefined:
                raise InputError(
                    f"{type(instance).__name__} redefines {listing(sorted(redefined))} of "
                    f"{base.__name__}, so its decisions cannot be read from its fitted values. "
                    "Use the library's own class, or test it with `fairverify probe`."
                )
            return name
    return None


def _is_behaviour(base: type, key: str) -> bool:
    if key.startswith("__"):
        return key in ("__getattr__", "__getattribute__")
    if key in _HARMLESS or key.endswith("_request"):
        return False
    inherited = next((vars(cls)[key] for cls in base.__mro__ if key in vars(cls)), None)
    return hasattr(inherited, "__get__")
