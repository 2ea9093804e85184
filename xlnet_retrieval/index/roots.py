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
from xlnet_retrieval.corpus.corpus import Corpus, corpus_of, relisted
from xlnet_retrieval.corpus.discovery import (
    EXCLUDE,
    NO_IGNORE,
    Globs,
    OtherTypeError,
    Rules,
    Skipped,
)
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
from xlnet_retrieval.index.shards import IndexShards
from xlnet_retrieval.storage.snapshot import Snapshot
from xlnet_retrieval.storage.transaction import Transaction

logger = logging.getLogger(__name__)


class Remembered(NamedTuple):
    """A root as the store keeps it. A folder is kept once for each set of `include` globs."""

    path: str  # resolved, but a link to a file keeps its own name, from which the id is made
    settings: Settings
    scope: Scope
    is_file: bool
    prunes: bool | None = None  # with None, the root above decides. The default is to prune.

    @classmethod
    def of(cls, root: Root) -> Self:
        if not os.path.isfile(root.path):  # noqa: PTH113 (Path's raises on a dead mount)
            return cls(root.resolved, root.settings, root.scope, False)
        path = source_name(Path(os.path.realpath(root.path.parent), root.path.name))
        return cls(path, root.settings, root.scope, True)

    @property
    def key(self) -> tuple[str, tuple[str, ...]]:
        return self.path, self.scope.include

    @property
    def resolved(self) -> str:
        return source_name(os.path.realpath(path_of(self.path))) if self.is_file else self.path


def remembered(snapshot: Snapshot) -> list[Remembered]:
    def parsed(path: str, stored: dict[str, Any]) -> Remembered:
        scope: Any = {n: tuple(v) if isinstance(v, list) else v for n, v in stored["scope"].items()}
        settings = Settings.from_json(stored["settings"])
        return Remembered(path, settings, Scope(**scope), stored["is_file"], stored.get("prunes"))

    return [parsed(path, options) for path, options in snapshot.roots()]


def remember(transaction: Transaction, roots: Iterable[Remembered]) -> None:
    def options(root: Remembered) -> dict[str, Any]:
        stored = {"settings": root.settings.to_json(), "scope": asdict(root.scope)}
        return stored | {"is_file": root.is_file, "prunes": root.prunes}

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


def forget_lost(transaction: Transaction, index: IndexShards) -> None:
    """Forget the roots that have gone and have no documents, such as a folder's old name."""
    known = remembered(transaction)
    if missing := {root for root in known if is_missing(root.path)}:
        used = paths_in_use(index)
        remember(transaction, (r for r in known if r.resolved in used or r not in missing))


def paths_in_use(index: IndexShards) -> set[str]:
    """Every file that has documents, and every folder above one."""
    paths: set[str] = set()
    for source in index.total(Snapshot.sources):
        for path in ancestors(source):
            if path in paths:
                break
            paths.add(path)
    return paths


def merged(
    known: Iterable[Remembered], given: Sequence[Root], prunes: bool | None, folder: Path
) -> list[Remembered]:
    """Add a command's roots to the known ones, which keep the options that the command omits.

    `prunes` is --prune or --no-prune. `folder` is the index's, whose exclusion is not remembered.
    """
    roots, own = {root.key: root for root in known}, source_name(folder)
    paths = {root.resolved for root in given}
    for root in (Remembered.of(each) for each in given if not is_missing(each.resolved)):
        excluded = tuple(path for path in root.scope.excluded if path != own)
        root = root._replace(scope=replace(root.scope, excluded=excluded), prunes=prunes)
        old = roots.get(root.key)
        # A new exclusion also removes the roots within it that earlier commands named.
        if not root.is_file and (new := _new_exclusions(root.scope, old and old.scope)) != Scope():
            excludes = Rules(root.path, new).excludes
            for each in list(roots.values()):
                is_below = each.path not in paths and is_within(each.path, root.path)
                if is_below and excludes(each.path, not each.is_file):
                    del roots[each.key]
        if old:
            settings = root.settings.over(old.settings)
            roots[root.key] = old._replace(settings=settings, scope=old.scope.plus(root.scope))
        elif not _is_redundant(root, roots):
            roots[root.key] = root
    # A bare `index --prune` must not empty an archive, so only naming a root undoes `--no-prune`.
    named = {root.resolved for root in given if root.is_named or prunes is False}
    return [
        root._replace(prunes=prunes) if prunes is not None and root.resolved in named else root
        for root in roots.values()
    ]


def _new_exclusions(scope: Scope, old: Scope | None) -> Scope:
    old = old or Scope()
    return Scope(
        exclude=tuple(glob for glob in scope.exclude if glob not in old.exclude),
        excluded=tuple(path for path in scope.excluded if path not in old.excluded),
    )


def _is_redundant(root: Remembered, roots: dict[Any, Remembered]) -> bool:
    """Whether a root adds nothing, since one above it reads all its files in the same way."""
    above = [roots[path, ()] for path in ancestors(root.path) if (path, ()) in roots]
    if not above or root.scope != Scope() or root.settings.to_json() or root.path != root.resolved:
        return False
    below = [path for path in ancestors(root.path) if len(path) > len(above[0].path)]
    prunes = next((each.prunes for each in above if each.prunes is not None), True)
    return (
        root.prunes in (None, prunes)
        and all(is_visible(Path(path).name) for path in below)
        and (not root.is_file or format_suffix(Path(root.path)) in SUFFIXES)
        and not any(
            Rules(each.path, each.scope).bars(path, path != root.path or not root.is_file)
            for each in above
            for path in below
        )
    )


class RootTree:
    """The remembered roots by path. Each one's options hold for every file below it."""

    def __init__(self, roots: Sequence[Remembered]) -> None:
        self._at: dict[str, list[Remembered]] = defaultdict(list)
        self._exclusions: dict[str, list[Rules]] = defaultdict(list)
        for root in sorted(roots, key=lambda root: not root.scope.include):
            self._at[path := root.resolved].append(root)
            if root.scope.exclude or root.scope.excluded:
                self._exclusions[path].append(Rules(path, root.scope))

    def _above(self, path: str) -> Iterator[Remembered]:
        """Yield the roots at and above a path, the nearest first."""
        return (root for each in ancestors(path) for root in self._at.get(each, ()))

    def covers(self, source: str) -> bool:
        return any(self._above(source))

    def prunes(self, source: str) -> bool:
        return next((r.prunes for r in self._above(source) if r.prunes is not None), True)

    def excludes(self, path: str, is_folder: bool = False) -> bool:
        """Whether a root above a path excludes it. A root within the exclusion overrules that."""
        nearer: list[Remembered] = []
        for top in ancestors(source_name(path)) if self._exclusions else ():
            for rules in self._exclusions.get(top, ()):
                is_named = any(rules.excludes(root.path, not root.is_file) for root in nearer)
                if not is_named and rules.excludes(source_name(path), is_folder):
                    return True
            nearer += self._at.get(top, ())
        return False

    def reads_anyway(self, source: str, left_out: str, option: str) -> bool:
        """Whether a file is read through another root, although `left_out` above it is skipped."""
        switch = "no_ignore" if option == NO_IGNORE else "follow_links"
        return any(
            is_within(root.resolved, left_out)
            or (option != EXCLUDE and getattr(root.scope, switch))
            for root in self._above(source)
        )

    def scoped(self, root: Root) -> Root:
        """Give a root --follow-links and --no-ignore, if a root at or above it has them."""
        switches = (
            Scope(follow_links=r.scope.follow_links, no_ignore=r.scope.no_ignore)
            for r in self._above(root.resolved)
        )
        return replace(root, scope=reduce(Scope.plus, switches, root.scope))

    def listed(self, corpus: Corpus) -> Corpus:
        """Apply the remembered exclusions and switches, listing the files again if need be."""
        if not any(root.is_named for root in corpus.roots):  # `corpus_at` has applied them
            return corpus
        given = {root.resolved: root.scope for root in corpus.roots}
        near = {path for root in corpus.roots for path in ancestors(root.resolved)}
        scoped = list(map(self.scoped, corpus.roots))
        has_every_exclusion = all(
            path in given and _new_exclusions(root.scope, given[path]) == Scope()
            for path in self._exclusions
            if path in near or corpus.covers(path)
            for root in self._at[path]
        )
        if scoped == corpus.roots and has_every_exclusion:
            return corpus
        return relisted(corpus, scoped, self.excludes)

    def with_settings(self, files: Iterable[Source | Skipped]) -> Iterator[Source | Skipped]:
        """Give each file the settings of the roots above it. The nearest root has the last word."""
        places = {path for path, at in self._at.items() if any(r.settings.to_json() for r in at)}
        globs = cache(Globs)

        @cache
        def combined(chain: tuple[Settings, ...]) -> Settings:
            return reduce(Settings.over, chain)

        @cache
        def roots_above(folder: str) -> list[str]:
            return [path for path in ancestors(folder) if path in places]

        for file in files:
            if places and isinstance(file, Source):
                place = file.resolved
                chain = [
                    root.settings
                    for path in (place, *roots_above(place.rpartition(os.sep)[0]))
                    if path in places
                    for root in self._at[path]
                    if root.is_file
                    or not root.scope.include
                    or globs(root.scope.include).match(_relative(place, path))
                ]
                if chain and (settings := combined((*chain, file.settings))) != file.settings:
                    is_fixed = file.format == irds.FORMAT or not settings.format
                    kind = file.format if is_fixed else str(settings.format)
                    file = replace(file, settings=settings, format=kind)
            yield file


def _relative(path: str, top: str) -> str:
    return path[len(top) :].replace(os.sep, "/").lstrip("/")


def corpus_at(
    index: IndexShards,
    roots: Sequence[Remembered],
    on_skip: Callable[[InputError], object] | None,
) -> Corpus:
    """List the files below remembered roots as they are now."""
    tree = RootTree([*index.head.read(remembered), *roots])

    def surveyed(root: Remembered) -> Root | Source:
        if (name := irds.dataset_name(root.path)) is not None:
            return irds.source_of(name, root.settings)
        try:
            return tree.scoped(survey(path_of(root.path), True, root.settings, root.scope))
        except InputError:  # such as a dead mount, which must not stop the other roots
            path = Path(path_of(root.path))
            return Root(path, root.resolved, "unreadable", root.settings, root.scope)

    corpus = corpus_of(list(map(surveyed, roots)), Settings(), on_skip, tree.excludes)
    in_use = paths_in_use(index) if any(root.problem for root in corpus.roots) else set()
    files = {root.resolved for root in roots if root.is_file}
    corpus.roots = [
        replace(
            root,
            is_named=False,
            problem=root.problem if _endangers_documents(root, in_use, files) else "",
        )
        for root in corpus.roots
    ]
    return corpus


def _endangers_documents(root: Root, in_use: Collection[str], files: Collection[str]) -> bool:
    """Whether a root with a problem has documents. A lost file in a sound folder is no outage."""
    if root.problem in ("missing", "empty") and root.resolved in files:
        return bool(problem_of(root.path.parent))
    return root.resolved in in_use


def log_skip(error: InputError) -> None:
    if not isinstance(error, OtherTypeError):
        logger.warning("skipped %s", error)


def no_roots(folder: object) -> InputError:
    return InputError(
        f"{folder} remembers no files or folders. Name them once: {index_command(folder, 'CORPUS')}"
    )
