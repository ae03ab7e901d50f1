"""Decides which layer a run gets: that of its `setup`, or one worked out from its commit, and its installs.

The store says which installs a run was granted, so that any host can build them.
"""

from __future__ import annotations

import asyncio
import functools
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from loopwright.adapters.git.dependencies import (
    Offer,
    checkout_dependencies,
    is_installed_by_setup,
    main_checkout_dependencies,
    offered,
)
from loopwright.adapters.git.dropping import dropping
from loopwright.adapters.git.layers import FailedInstall, Layer, Layers
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.needs import Survey, manifests_at
from loopwright.adapters.sandbox.dependencies import DependencyMount
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import digest, one_line
from loopwright.domain.runs.status import EventKind
from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.domain.workspace.installs import Installs, decides_setup, setup_script
from loopwright.domain.workspace.manifests.finding import projects_for
from loopwright.domain.workspace.manifests.python import MANIFESTS
from loopwright.domain.workspace.needs import Need, failed_step, install_script, setup_setting

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Store, Tx


class Setups:
    def __init__(
        self, layers: Layers, mirrors: Mirrors, store: Store | None, say: Callable[[str], None] | None
    ) -> None:
        self._layers, self._mirrors, self._store, self._say = layers, mirrors, store, say
        # Each run and base has a layer, or the error from building it.
        self._setups: dict[tuple[str, ...], Layer | str] = {}
        self._locks: dict[tuple[str, ...], asyncio.Lock] = defaultdict(asyncio.Lock)
        self._failed = set[str]()
        self._drops: dict[tuple[str, ...], tuple[list[str], str]] = {}

    async def current(self, site: CommandEnvironment, run: str) -> Layer:
        """Return the layer that the run's worktrees use, building it if need be."""
        installs = await self._installs(site, site.installs_of or run)
        return await (self._installed(site, run, installs) if installs.commands else self._setup(site, run))

    async def as_declared(self, site: CommandEnvironment, run: str, since: str, commit: str) -> Layer:
        """Return the run's layer, less the Python packages that `commit` has dropped `since` another."""
        under = await self.current(site, run)
        if (which := (run, under.key, since, commit)) not in self._drops:
            self._drops[which] = await self._dropping(site, run, under, since, commit)
        dropped, command = self._drops[which]
        if not dropped:
            return under
        key = f"install-{digest(site.installs_of or run, site.base, under.key, command)}"
        layer = await self._on_top(site, run, under, key, command, f"Taking out {', '.join(dropped)}")
        return layer.model_copy(update={"dropped": dropped})

    async def add(self, site: CommandEnvironment, run: str, install: Installs) -> Layer:
        """A failed install leaves the run as it was. Adding one twice changes nothing."""
        sharer = site.installs_of or run
        assert self._store, "installs need a store"
        layer = await self._installed(site, run, (await self._installs(site, sharer)).plus(install, sharer))
        # `grant` reads the installs again, since another child of the run may have added one.
        await self._store.write_in(sharer, grant, sharer, install)
        return layer

    def offer(self, site: CommandEnvironment, layer: Layer, own: bool = False) -> Offer:
        mirror = self._mirrors.path(site.mirror)
        return functools.partial(offered, site, mirror, layer.loans, layer.replaces, own)

    async def files(self, site: CommandEnvironment) -> FileTree:
        return await self._mirrors.compare(
            site.mirror, site.base, site.base, lambda git, base, _: manifests_at(git, base)
        )

    async def _setup(self, site: CommandEnvironment, run: str) -> Layer:
        which = site.installs_of or run, site.base, repr(site.setup), *site.checks
        async with self._locks[which]:
            known = self._setups.get(which)
            if isinstance(known, str):
                raise LoopwrightError(known)
            if known and self._layers.touch(known):
                return known
            try:
                layer = self._setups[which] = await self._set_up(site, run)
            except FailedInstall as error:
                self._setups[which] = str(error)
                raise
            return layer

    async def _set_up(self, site: CommandEnvironment, run: str) -> Layer:
        if site.stranger_run and not site.setup:
            return Layer()
        tree = await self.files(site)
        tracked = [Path(path) for path in tree.entries]
        from_main = await asyncio.to_thread(main_checkout_dependencies, site, tracked)
        borrowed = Layer(loans=[await self._layers.relocate(site, each) for each in from_main])
        if site.setup:
            layer = await self._from_setting(site, run, tree, site.setup)
        elif site.setup is None:
            layer = await self._from_manifests(site, run, tree, from_main, borrowed)
        else:
            layer = Layer()
        layer.loans[:0] = [each for each in borrowed.loans if each.path not in layer.replaces]
        return layer

    async def _from_setting(self, site: CommandEnvironment, run: str, tree: FileTree, setup: str) -> Layer:
        inputs = {path: blob for path, blob in tree.entries.items() if decides_setup(path, setup)}
        key = f"setup-{digest(site.repo, setup, site.sandbox, site.toolchain, inputs)}"
        if self._say and not self._layers.has(key):
            self._say(f"Running `setup`: {one_line(setup, 200)}")
        make = functools.partial(self._layers.make, site, run, shown_as=setup)
        layer = await make(key, None, setup_script(setup), "The `setup` command")
        if site.sealed and not all(map(is_installed_by_setup, layer.loans)):
            # It built something, perhaps from a later commit, which would show a trial its answer.
            key = f"setup-{digest(key, site.base)}"
            layer = await make(key, None, setup_script(setup), "The `setup` command")
        return layer

    async def _from_manifests(
        self,
        site: CommandEnvironment,
        run: str,
        tree: FileTree,
        from_main: list[DependencyMount],
        borrowed: Layer,
    ) -> Layer:
        """`borrowed` has the main checkout's dependencies as they are lent, and `from_main` as they lie."""
        if not (projects := await asyncio.to_thread(projects_for, tree, site.folder, site.checks)):
            return Layer()
        tracked, mirror = [Path(path) for path in tree.entries], self._mirrors.path(site.mirror)
        own = await asyncio.to_thread(checkout_dependencies, site, tracked, mirror)
        probe = functools.partial(self._layers.probe, site, run, self.offer(site, borrowed))
        survey = Survey(site, tree, [*own, *from_main], probe)
        needs = [need for project in projects if (need := await survey.need_of(project))]
        return await self._meet(site, run, needs, [*own, *borrowed.loans])

    async def _meet(
        self, site: CommandEnvironment, run: str, needs: list[Need], mounts: list[DependencyMount]
    ) -> Layer:
        """Install as many of the needs as can be. Whether a failure matters shows when the checks run."""
        # One that has failed before goes first, so that the others are not installed in vain.
        needs = sorted(needs, key=lambda need: need.key not in self._failed)
        unmet, told = [], False
        layer = Layer()
        while needs:
            command = install_script(needs, site.checks)
            parts = sorted(install_script([need], site.checks) for need in needs)
            key = f"setup-{digest(site.repo, site.sandbox, site.toolchain, parts)}"
            if not told and not self._layers.has(key):
                told = True
                await self._note(run, "step", *(need.announcement for need in needs))
            # Python's packages go into a copy of the owner's environment, with what they added by hand.
            extended = {need.environment_path for need in needs}
            offer = functools.partial(_only, [each for each in mounts if str(each.path) in extended])
            try:
                plainly = setup_setting([need.project for need in needs], site.checks)
                layer = await self._layers.make(site, run, key, offer, command, "The install", plainly)
                break
            except FailedInstall as error:
                if error.result.lacked_room:
                    raise
                need, output = failed_step(needs, error.result.output)
                needs.remove(need)
                self._failed.add(need.key)
                unmet.append(need.unmet(error.how, output, site.checks))
                await self._note(run, "warning", unmet[-1].warning)
        layer.loans = [each for each in layer.loans if is_installed_by_setup(each)]
        layer.replaces, layer.unmet = [Path(path) for need in needs for path in need.replaces], unmet
        return layer

    async def _installed(self, site: CommandEnvironment, run: str, installs: Installs) -> Layer:
        under, command = await self._setup(site, run), " &&\n".join(installs.commands)
        return await self._on_top(site, run, under, installs.key, command, "The install")

    async def _dropping(
        self, site: CommandEnvironment, run: str, under: Layer, since: str, commit: str
    ) -> tuple[list[str], str]:
        changed = await self._mirrors.changed(site.mirror, since, commit)
        if not any(path.endswith((".txt", ".in", *MANIFESTS)) for path in changed):
            return [], ""
        old, new = [await self.files(site.at(each)) for each in (since, commit)]
        offer = self.offer(site, under)
        mounts = await asyncio.to_thread(offer, [Path(path) for path in new.entries])
        return await dropping(site, old, new, mounts, functools.partial(self._layers.probe, site, run, offer))

    async def _on_top(
        self, site: CommandEnvironment, run: str, under: Layer, key: str, command: str, what: str
    ) -> Layer:
        layer = await self._layers.make(site, run, key, self.offer(site, under, own=True), command, what)
        return layer.model_copy(update={"replaces": under.replaces, "unmet": under.unmet})

    async def _note(self, run: str, kind: EventKind, *texts: str) -> None:
        if self._store:
            await self._store.write_in(run, _note, run, kind, texts)
        if self._say:
            self._say("\n".join(texts))

    async def _installs(self, site: CommandEnvironment, run: str) -> Installs:
        if site.without_installs or not self._store:
            return Installs()
        own, inherited = await self._store.read(lambda tx: (granted(tx, run), granted(tx, site.inherits)))
        if own.commands or not inherited.commands:
            return own
        await self._store.write_in(run, _inherit, run, inherited)
        return inherited


def granted(tx: Tx, run: str) -> Installs:
    return (tx.results.get(run, Installs) if run else None) or Installs()


def grant(tx: Tx, run: str, installs: Installs) -> None:
    tx.results.put(run, granted(tx, run).plus(installs, run))


def _inherit(tx: Tx, run: str, installs: Installs) -> None:
    tx.results.put(run, tx.results.get(run, Installs) or installs)


def _note(tx: Tx, run: str, kind: EventKind, texts: tuple[str, ...]) -> None:
    for text in texts:
        tx.records.note(tx.records.root(run) if tx.records.exists(run) else run, kind, text)


def _only(mounts: list[DependencyMount], tracked: list[Path]) -> list[DependencyMount]:
    return mounts
