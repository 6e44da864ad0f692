"""The app's calls for operating on machines."""

from queuety_async.jobs.missing import missing_jobs
from queuety_async.kernel.partly import Partly
from queuety_async.kernel.runs import control, listing, statuses, undelivered
from queuety_async.kernel.runs.calls import matching
from queuety_async.machines.builder import MachineBuilder
from queuety_async.machines.calls import MachineCalls
from queuety_async.machines.migration import Migrator, StateMap, Transform
from queuety_async.model.checks import Duration
from queuety_async.model.enums import StateMachineStatus
from queuety_async.model.errors import NotFound
from queuety_async.model.records import MigrationReport, MissingHandlers, Page, UndeliveredEvent
from queuety_async.store.operations import index


class MachineControlCalls(MachineCalls):
    async def cancel_machine(self, machine_id: str, *, if_visit: int | None = None) -> None:
        """End the machine as cancelled."""
        await self._machine(machine_id).cancel(if_visit=if_visit)

    async def pause_machine(self, machine_id: str, *, if_visit: int | None = None) -> None:
        """Hold the machine's next attempt. One that has started still commits."""
        await self._machine(machine_id).pause(if_visit=if_visit)

    async def resume_machine(self, machine_id: str, *, if_visit: int | None = None) -> None:
        """Let a paused machine go on."""
        await self._machine(machine_id).resume(if_visit=if_visit)

    async def retry_machine(self, machine_id: str, *, if_visit: int | None = None) -> None:
        """Run what failed in the machine again."""
        await self._machine(machine_id).retry(if_visit=if_visit)

    async def delete_machine(self, machine_id: str, *, if_visit: int | None = None) -> None:
        """Remove the machine and its history, and free its key."""
        await self._machine(machine_id).delete(if_visit=if_visit)

    async def fork_machine(
        self, machine_id: str, at_event: int | None = None, *, if_visit: int | None = None
    ) -> str:
        """Start a copy of the machine, and return its id."""
        return await self._machine(machine_id).fork(at_event, if_visit=if_visit)

    async def purge_machines(
        self,
        older_than: Duration,
        *,
        status: StateMachineStatus | str | None = None,
        name: str | None = None,
    ) -> int:
        """Delete machines that ended that long ago, except those that can still be retried."""
        wanted = matching(self._runtime, "machine", name, status)
        return await control.purge(self._runtime, wanted, older_than)

    async def migrate_machine(
        self,
        machine_id: str,
        to: MachineBuilder,
        states: StateMap | None = None,
        transform: Transform | None = None,
    ) -> None:
        """Pin the machine to another definition of its name, keeping deadlines and mailbox.

        `states` maps old names to new. `transform` takes the state and returns the new one.
        """
        with statuses.AS_MACHINE:
            await Migrator(self._runtime, to.build(), states, transform).move(machine_id)

    async def migrate_machines(
        self,
        to: MachineBuilder,
        states: StateMap | None = None,
        transform: Transform | None = None,
        *,
        version: str | None = None,
        dry_run: bool = False,
        limit: int | None = None,
        cursor: str | None = None,
    ) -> MigrationReport:
        """Migrate the live machines of that name, or of one `version`, that are not yet there.

        It is safe to stop and call again. With `limit`, go on from the report's `cursor`.
        """
        migrator = Migrator(self._runtime, to.build(), states, transform)
        report = await migrator.move_many(version, limit or 200, cursor, dry_run)
        migrated, skipped = report.migrated, report.skipped
        while limit is None and report.cursor:
            with Partly(done=bool(migrated) and not dry_run):
                report = await migrator.move_many(version, 200, report.cursor, dry_run)
            migrated += report.migrated
            skipped |= report.skipped
        return MigrationReport(migrated, skipped, report.cursor, dry_run)

    async def missing_handlers(self) -> list[MissingHandlers]:
        """Live runs and jobs that name code this app lacks. Check it before a deploy."""
        return await listing.missing_handlers(self._runtime) + await missing_jobs(self._runtime)

    async def undelivered_events(
        self, limit: int = 50, *, cursor: str | None = None
    ) -> Page[UndeliveredEvent]:
        """Events that were accepted, or sent as effects, and that nothing took. Newest first."""
        return await undelivered.page(self._runtime, limit, cursor)

    async def discard_undelivered(self, undelivered_id: str) -> UndeliveredEvent:
        """Take an event off that list, and return it."""
        shard = self._runtime.store.shard_of(undelivered_id)
        stored = await index.undelivered(shard, undelivered_id, remove=True) if shard else None
        if stored is None:
            raise NotFound(f"no undelivered event has the id {undelivered_id[:100]!r}.")
        return await undelivered.to_event(self._runtime, stored)
