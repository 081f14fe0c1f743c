"""The folders of a project, finding files in them, and telling which files are not the project's to show."""

import os
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePath

MAX_DEPTH = 8
_CREDENTIAL_FOLDERS = {".git", ".ssh", ".aws", ".azure", ".gnupg", ".kube", ".docker", ".secrets"}
_CREDENTIAL_FILES = (
    *(".env", ".env[._-]*", "*.env", ".envrc", ".dev.vars", "*.tfvars", "*.tfstate", "*.tfstate.backup"),
    *("*.pem", "*.key", "*.p8", "*.p12", "*.pfx", "*.ppk", "*.jks", "*.keystore", "*.kdbx", "*kubeconfig"),
    *("id_rsa*", "id_dsa*", "id_ecdsa*", "id_ed25519*", "[._]netrc", ".npmrc", ".pypirc", ".pgpass", ".my.cnf"),
    *(".htpasswd", ".*_history", "*credentials", "*secrets", ".*-token", "auth.json", "token.json", "*mcp.json"),
    *("*credentials*.json", "*secret*.json", "*service?account*.json", "*secret*.toml", "credentials.toml"),
    *("*secret*.yaml", "*secret*.yml", "credentials.yaml", "credentials.yml", "credentials.db", "*tokens.db"),
)
_PUBLIC_SUFFIXES = {".example", ".sample", ".template", ".dist", ".pub"}


def project_folders(cwd: Path) -> list[Path]:
    """From `cwd` up to the git root. Outside a repository, the project is `cwd` alone."""
    cwd = cwd.resolve() if ".." in cwd.parts else cwd.absolute()
    upwards = [cwd, *cwd.parents]
    depth = next((index for index, folder in enumerate(upwards) if os.path.lexists(folder / ".git")), 0)
    return upwards[: depth + 1]


def holds_credentials(path: PurePath) -> bool:
    """Judged by its name, and by the folders in the path."""
    if _CREDENTIAL_FOLDERS.intersection(part.lower() for part in path.parts):
        return True
    name = path.name.lower()
    return path.suffix not in _PUBLIC_SUFFIXES and any(fnmatchcase(name, pattern) for pattern in _CREDENTIAL_FILES)


def why_private(target: PurePath, root: PurePath) -> str:
    """Why a file must not reach the model unasked, if it must not. Both paths have had their links followed."""
    if not target.is_relative_to(root):
        return f"it is outside the project, {root}"
    return "such files hold credentials" if holds_credentials(target.relative_to(root)) else ""


def why_refused(path: str | Path, root: Path) -> str:
    """A cloned repository must not be able to send the user's other files, or their keys, to the model."""
    if os.path.isdir(path) and real_path(path).is_relative_to(real_path(root)):  # noqa: PTH112 - it never raises
        return ""  # Its files are judged one by one.
    return why_private(real_path(path), real_path(root))


def real_path(path: str | Path) -> Path:
    """Unlike `Path.resolve`, this does not raise on a loop of links."""
    return Path(os.path.realpath(path))


def files_named(folder: Path, *names: str) -> list[Path]:
    """In any case, as on macOS and Windows, so that a project reads the same everywhere. Exact names come first."""
    wanted = [name.lower() for name in names]
    try:
        found = [path for path in folder.iterdir() if path.name.lower() in wanted]
    except OSError:  # A folder that cannot be listed may still let its files be read.
        return [folder / name for name in names if os.path.lexists(folder / name)]
    return sorted(found, key=lambda path: (wanted.index(path.name.lower()), path.name not in names, path.name))


def files_under(folder: Path, is_wanted: Callable[[str], bool], project: Path | None = None) -> Iterator[str]:
    """In order of name. A link to a folder is followed once, and never back up the tree.

    A folder that lies outside `project` is not entered. It is yielded itself, for the caller to report.
    """
    linked: set[str] = set()

    def walk(inside: str, depth: int) -> Iterator[str]:
        if project and os.path.lexists(inside) and why_refused(inside, project):
            yield inside
            return
        try:
            with os.scandir(inside) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except OSError:
            return
        for entry in entries:
            if is_wanted(entry.path):
                yield entry.path
            elif depth < MAX_DEPTH and not entry.name.startswith((".", "__", "node_modules")) and os.path.isdir(entry):  # noqa: PTH112
                if entry.is_symlink():
                    target = os.path.realpath(entry)
                    if target in linked or real_path(inside).is_relative_to(target):
                        continue
                    linked.add(target)
                yield from walk(entry.path, depth + 1)

    return walk(str(folder), 0)
