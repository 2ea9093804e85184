"""The token that a server makes for itself, and keeps in the index's folder."""

import hashlib
import logging
import os
import secrets
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from xlnet_retrieval.errors import StorageError
from xlnet_retrieval.files import replacing, writing
from xlnet_retrieval.server.settings import TOKEN_FORM, TOKEN_VARIABLE

logger = logging.getLogger(__name__)

TOKEN_FILE = "token"


def token_for(folders: Sequence[Path]) -> str:
    """Return the token for serving these indexes, which is the same at every start.

    Several indexes get a digest of their tokens, so that the token of one does not open the others.
    """
    tokens = sorted(_stored_token(folder / TOKEN_FILE) for folder in folders)
    return hashlib.sha256(" ".join(tokens).encode()).hexdigest() if tokens[1:] else tokens[0]


def _stored_token(path: Path) -> str:
    """Read the token in `path`, or make one. If it cannot be stored, it lasts for this run."""
    try:
        with writing(path):
            if token := _read_if_secret(path):
                return token
            # Removed first, or the new file would take the old one's mode or follow its link.
            path.unlink(missing_ok=True)
            with replacing(path, private=True) as (file,):
                file.write(f"{(token := secrets.token_urlsafe())}\n".encode())
            return token
    except StorageError as error:
        logger.warning(
            "%s. So the token lasts only until the server stops. To keep one, set %s.",
            error,
            TOKEN_VARIABLE,
        )
        return secrets.token_urlsafe()


def _read_if_secret(path: Path) -> str | None:
    """Read a token that no other user can know. Return None if it needs replacing."""
    with suppress(FileNotFoundError):
        status = path.lstat()
        if os.name == "posix":  # on Windows, a file takes its folder's access list
            if status.st_uid != os.geteuid():
                raise StorageError(f"{path} belongs to another user", path=path)
            if status.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
                logger.warning("Other users could read %s, so its token is no longer used.", path)
                return None
        if stat.S_ISREG(status.st_mode):
            token = path.read_text("utf-8-sig", errors="replace").strip()
            return token if TOKEN_FORM.fullmatch(token) else None
    return None
