"""Keys for remembering clients, which tell apart any two settings that differ, secrets included."""

from collections.abc import Hashable, Mapping
from typing import Any

from pydantic import SecretBytes, SecretStr


def key_of(value: Any) -> Hashable:
    """Plain data and secrets count by value, and any other object by its id, so the cache must keep `value` alive.

    A `repr` will not do: every `SecretStr` has the same one.
    """
    if isinstance(value, Mapping):
        return Mapping, tuple((name, key_of(item)) for name, item in value.items())
    if isinstance(value, list | tuple):
        return list, tuple(map(key_of, value))
    if isinstance(value, str | bytes | int | float | SecretStr | SecretBytes | None):
        return type(value).__name__, value
    return id(value)


def key_of_client(client: object) -> Hashable:
    """It changes when a field of the client is assigned. The cache must keep the client and its fields alive."""
    return id(client), *map(id, vars(client).copy().values())
