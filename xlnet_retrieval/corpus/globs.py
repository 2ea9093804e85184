"""Choosing files by pattern, with the rules of .gitignore but in any letter case."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.text import composed


class Globs:
    """Patterns for the paths below one root."""

    def __init__(self, patterns: Sequence[str], root: Path) -> None:
        self._root, self._spec = root, None
        if not patterns:
            return
        from pathspec import GitIgnoreSpec

        lines, prefix = [], _plain(root.as_posix()) + "/"
        for pattern in filter(None, patterns):
            line = _plain(pattern.replace(os.sep, "/")).removeprefix("./")
            lines.append(re.sub("^[#!]", r"\\\g<0>", line))  # neither comment nor exception
            if line.startswith(prefix):  # as a shell completes it
                lines.append(line[len(prefix) - 1 :])
        try:
            self._spec = GitIgnoreSpec.from_lines(lines)
        except (ValueError, re.error):
            raise ConfigError(f"{' '.join(patterns)}: not a glob. Write one like '*.pdf'") from None

    def match(self, path: Path, is_folder: bool = False) -> bool:
        if self._spec is None or (is_folder and path == self._root):
            return False
        name = path.name if path == self._root else path.relative_to(self._root).as_posix()
        return self._spec.match_file(_plain(name) + "/" * is_folder)


def _plain(name: str) -> str:
    return composed(name).lower()
