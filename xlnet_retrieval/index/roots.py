"""The roots that an index remembers, each with the options that it was read with."""

import logging
import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from functools import cache, reduce
from pathlib import Path
from typing import Any, NamedTuple, Self

from xlnet_retrieval.corpus import irds
from xlnet_retrieval.corpus.corpus import Corpus, corpus_of
from xlnet_retrieval.corpus.discovery import Globs, OtherTypeError, Skipped
from xlnet_retrieval.corpus.formats.registry import SUFFIXES, format_suffix
from xlnet_retrieval.corpus.roots import (
    Root,
    Scope,
    ancestors,
    is_missing,
    is_visible,
    is_within,
    path_of,
    problem_of,
    source_name,
    survey,
)
from xlnet_retrieval.corpus.source import Settings, Source
from xlnet_retrieval.errors import InputError
from xlnet_retrieval.index.folder import index_command
from xlnet_retrieval.storage.snapshot import Snapshot
from xlnet_retrieval.storage.transaction import Transaction

logger = logging.getLogger(__name__)


class Remembered(NamedTuple):
    """A root as the store keeps it. A folder is kept once for each set of `include` globs."""

    path: str  # resolved, except that a link to a file keeps the name that gave its id
    settings: Settings
    scope: Scope
    is_file: bool

    @classmethod
    def of(cls, root: Root) -> Self:
        if not os.path.isfile(root.path):  # noqa: PTH113 (Path's raises on a dead mount)
            return cls(root.resolved, root.settings, root.scope, False)
        path = source_name(Path(os.path.realpath(root.path.parent), root.path.name))
        return cls(path, root.settings, root.scope, True)

    @property
    def resolved(self) -> str:
        return source_name(os.path.realpath(path_of(self.path))) if self.is_file else self.path


def remembered(snapshot: Snapshot) -> list[Remembered]:
    return [
        Remembered(
            path,
            Settings.from_json(options["settings"]),
            Scope(**{name: tuple(values) for name, values in options["scope"].items()}),
            options["is_file"],
        )
        for path, options in snapshot.roots()
    ]


def remember(transaction: Transaction, roots: Iterable[Remembered]) -> None:
    def options(root: Remembered) -> dict[str, Any]:
        settings, scope = root.settings.to_json(), asdict(root.scope)
        return {"settings": settings, "scope": scope, "is_file": root.is_file}

    transaction.set_roots([(root.path, options(root)) for root in roots])


def forget(transaction: Transaction, paths: Iterable[Path]) -> list[str]:
    """Forget these roots, and return their paths. If one is not remembered, none is forgotten."""
    known, at = remembered(transaction), defaultdict(list)
    for root in known:
        at[root.resolved].append(root)
    gone: dict[Remembered, None] = {}
    for path in paths:
        if not (found := at[source_name(os.path.realpath(path))] + at[path.as_posix()]):
            raise InputError(
                f"{path} is not a root of this index. `xlnet-retrieve info` lists them", path=path
            )
        gone |= dict.fromkeys(found)
    remember(transaction, (root for root in known if root not in gone))
    return list(dict.fromkeys(root.path for root in gone))


def merged(known: Iterable[Remembered], named: Iterable[Root]) -> list[Remembered]:
    """Add a command's roots. One that is known keeps the settings that the command leaves out."""
    roots = {(root.path, root.scope.include): root for root in known}
    for root in (Remembered.of(each) for each in named if not is_missing(each.resolved)):
        key = (root.path, root.scope.include)
        if old := roots.get(key):
            roots[key] = root._replace(settings=root.settings.over(old.settings))
        elif not any(_finds(roots.get((above, ())), root) for above in ancestors(root.path)):
            roots[key] = root
    return list(roots.values())


def _finds(above: Remembered | None, root: Remembered) -> bool:
    """Whether reading `above` is sure to read all of `root`, and in the same way."""
    if above is None or above.scope.exclude or root.scope.include or root.settings.to_json():
        return False
    return (
        all(map(is_visible, Path(root.path).relative_to(above.path).parts))
        and not any(is_within(root.path, path) for path in above.scope.excluded)
        and (not root.is_file or format_suffix(Path(root.path)) in SUFFIXES)
    )


def without_lost(roots: Sequence[Remembered], snapshot: Snapshot) -> list[Remembered]:
    """Leave out the roots that have gone and have no documents, such as a folder's old name."""
    missing = {root for root in roots if is_missing(root.path)}
    in_use = _in_use(snapshot) if missing else set()
    return [root for root in roots if root.resolved in in_use or root not in missing]


def _in_use(snapshot: Snapshot) -> set[str]:
    """Every file that has documents, and every folder above one."""
    paths: set[str] = set()
    for source in snapshot.sources():
        for path in ancestors(source):
            if path in paths:
                break
            paths.add(path)
    return paths


def corpus_at(
    roots: Sequence[Remembered],
    snapshot: Snapshot,
    on_skip: Callable[[InputError], object] | None,
    settings: Settings | None = None,
) -> Corpus:
    """List the files below remembered roots as they are now. `settings` come before their own."""

    def named(root: Remembered) -> Root | Source:
        own = settings.over(root.settings) if settings else root.settings
        if (name := irds.dataset_name(root.path)) is not None:
            return irds.source_of(name, own)
        try:
            return survey(path_of(root.path), True, own, root.scope)
        except InputError:  # such as a dead mount, which must not stop the other roots
            return Root(Path(path_of(root.path)), root.resolved, "unreadable", own, root.scope)

    corpus = corpus_of(list(map(named, roots)), Settings(), on_skip)
    if any(root.problem for root in corpus.roots):
        in_use, files = _in_use(snapshot), {root.resolved for root in roots if root.is_file}
        corpus.roots = [
            root if _is_doubtful(root, in_use, files) else replace(root, problem="")
            for root in corpus.roots
        ]
    return corpus


def _is_doubtful(root: Root, in_use: Collection[str], files: Collection[str]) -> bool:
    """Whether a root's problem puts documents at risk. A file may go while its folder stays."""
    if root.problem in ("missing", "empty") and root.resolved in files:
        return bool(problem_of(root.path.parent))
    return root.resolved in in_use


def doubts(corpus: Corpus, folder: object) -> list[str]:
    """A warning for each root that has a problem. Its command spares the other roots."""
    return [
        f"{root.path} is {root.problem}, so its documents stay as they are. If it has gone for "
        f"good, run: {index_command(folder, root.path, '--prune', '--force')}"
        for root in corpus.roots
        if root.problem
    ]


def log_skip(error: InputError) -> None:
    if not isinstance(error, OtherTypeError):
        logger.warning("skipped %s", error)


def no_roots(folder: object) -> InputError:
    return InputError(
        f"{folder} remembers no files or folders. Name them once: {index_command(folder, 'CORPUS')}"
    )


def with_settings(
    files: Iterable[Source | Skipped], roots: Iterable[Remembered]
) -> Iterator[Source | Skipped]:
    """Give each file the settings of the roots above it. The nearest root has the last word."""
    at: dict[str, list[tuple[Settings, Globs | None]]] = defaultdict(list)
    for root in sorted(roots, key=lambda root: bool(root.scope.include)):
        if root.settings.to_json():
            only = Globs(root.scope.include) if root.scope.include and not root.is_file else None
            at[root.resolved].insert(0, (root.settings, only))

    @cache
    def combined(chain: tuple[Settings, ...]) -> Settings:
        return reduce(Settings.over, chain)

    @cache
    def roots_above(folder: str) -> list[str]:
        return [path for path in ancestors(folder) if path in at]

    for file in files:
        if at and isinstance(file, Source):
            place = file.resolved
            if file.root and not is_within(place, file.root):  # a link led out of the root
                place = os.path.join(file.root, *file.id.split("/"))  # noqa: PTH118
            paths = [place] * (place in at) + roots_above(place.rpartition(os.sep)[0])
            chain = [
                settings
                for path in paths
                for settings, only in at[path]
                if not only or only.match(place[len(path) :].replace(os.sep, "/").lstrip("/"))
            ]
            if chain and (settings := combined((*chain, file.settings))) != file.settings:
                kind = file.format if file.format == irds.FORMAT else settings.format or file.format
                file = replace(file, settings=settings, format=kind)
        yield file
