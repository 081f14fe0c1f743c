"""Text for the model, kept in a `text.toml` beside the code that uses it."""

import tomllib
from importlib.resources import files


def load_text(package: str) -> dict[str, str]:
    """Read a package's templates. Call it at import, so that no node blocks on the file later."""
    entries = tomllib.loads(files(package).joinpath("text.toml").read_text(encoding="utf-8"))
    return {name: text.strip() for name, text in entries.items()}
