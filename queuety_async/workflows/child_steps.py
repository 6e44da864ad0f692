"""The builder's steps that start other workflows, and wait for them."""

from collections.abc import Iterable
from typing import Any, Literal, Self, Unpack

from queuety_async.model import checks, ids
from queuety_async.model.checks import Duration
from queuety_async.model.errors import DefinitionError
from queuety_async.workflows.run_settings import RunSettings
from queuety_async.workflows.step_options import Timeout, mode_fields, timeout_fields

WaitMode = Literal["all", "any", "quorum"]


class ChildSteps(RunSettings):
    __slots__ = ()

    def run_workflow(
        self,
        name: str,
        builder: RunSettings,
        *,
        timeout: Duration | None = None,
        on_timeout: str | None = None,
    ) -> Self:
        """Run another workflow on this state, and merge the state that it completes with."""
        timing = timeout_fields(Timeout(timeout=timeout, on_timeout=on_timeout))
        return self._step("run_workflow", name=name, child=_document(builder), **timing)

    def start_workflows(
        self,
        items_key: str,
        builder: RunSettings,
        result_key: str = "started_workflow_ids",
        payload_key: str = "item",
        inherit_state: bool = True,
        name: str | None = None,
        group_key: str | None = None,
    ) -> Self:
        """Start an independent run for each item, and store their ids without waiting."""
        return self._step(
            "start_workflows",
            name=name,
            key=checks.name(items_key, "items_key", DefinitionError),
            child=_document(builder),
            result_key=checks.name(result_key, "result_key", DefinitionError),
            payload_key=payload_key,
            inherit_state=bool(inherit_state),
            group_key=group_key,
        )

    def start_agents(
        self,
        items_key: str,
        builder: RunSettings,
        result_key: str = "agent_workflow_ids",
        payload_key: str = "agent_task",
        inherit_state: bool = True,
        name: str | None = None,
        group_key: str | None = "agents",
    ) -> Self:
        """`start_workflows`, with the keys that `wait_for_agents` reads."""
        return self.start_workflows(
            items_key, builder, result_key, payload_key, inherit_state, name, group_key
        )

    def wait_for_workflows(
        self,
        ids_or_state_key: str | Iterable[str],
        mode: WaitMode = "all",
        result_key: str | None = None,
        name: str | None = None,
        quorum: int | None = None,
        **timing: Unpack[Timeout],
    ) -> Self:
        """Wait for runs to complete. The result is {id: state}; with no key, the states merge."""
        given = ids_or_state_key
        if isinstance(given, str) and ids.shard_of(given) is None:
            return self._await(mode, result_key, name, quorum, timing, key=given)
        awaited = tuple([given] if isinstance(given, str) else given)
        for each in awaited:
            if not isinstance(each, str) or ids.shard_of(each) is None:
                raise DefinitionError(f"{checks.shown(each)} is not the id of a workflow.")
        if mode != "all" and (quorum or 1) > len(set(awaited)):
            raise DefinitionError(f"{len(set(awaited))} workflows can never meet that quorum.")
        return self._await(mode, result_key, name, quorum, timing, awaited=awaited)

    def _await(
        self,
        mode: str,
        result_key: str | None,
        name: str | None,
        quorum: int | None,
        timing: Timeout,
        **source: Any,
    ) -> Self:
        checks.options(timing, Timeout, "a wait for workflows")
        return self._step(
            "wait_for_workflows",
            name=name,
            result_key=result_key,
            **source,
            **mode_fields(mode, quorum, "all", "any", "quorum"),
            **timeout_fields(timing),
        )

    def wait_for_workflow(
        self,
        id_or_state_key: str,
        result_key: str | None = None,
        name: str | None = None,
        **timing: Unpack[Timeout],
    ) -> Self:
        """Wait for one other workflow to complete."""
        return self.wait_for_workflows(id_or_state_key, "all", result_key, name, **timing)

    def wait_for_workflow_group(
        self,
        group_key: str,
        mode: WaitMode = "all",
        quorum: int | None = None,
        result_key: str | None = None,
        name: str | None = None,
        **timing: Unpack[Timeout],
    ) -> Self:
        """Wait for the workflows that were started under that `group_key`."""
        group = checks.name(group_key, "group_key", DefinitionError)
        return self._await(mode, result_key, name, quorum, timing, group_key=group)

    def wait_for_agents(
        self,
        workflows: str | Iterable[str] = "agent_workflow_ids",
        mode: WaitMode = "all",
        result_key: str | None = "agent_results",
        name: str | None = None,
        quorum: int | None = None,
        **timing: Unpack[Timeout],
    ) -> Self:
        """`wait_for_workflows`, for the runs of `start_agents`."""
        return self.wait_for_workflows(workflows, mode, result_key, name, quorum, **timing)

    def wait_for_agent_group(
        self,
        group_key: str = "agents",
        mode: WaitMode = "all",
        quorum: int | None = None,
        result_key: str | None = "agent_results",
        name: str | None = None,
        **timing: Unpack[Timeout],
    ) -> Self:
        """`wait_for_workflow_group`, for the group of `start_agents`."""
        return self.wait_for_workflow_group(group_key, mode, quorum, result_key, name, **timing)


def _document(builder: object) -> str:
    if not isinstance(builder, RunSettings):
        raise DefinitionError(
            f"this step takes a workflow's builder, not {checks.shown(builder)}. "
            "A step starts a machine with ctx.start()."
        )
    return builder.build().document
