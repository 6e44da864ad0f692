"""The optional fields of a run, which Lua keeps in the map `run.more`.

This is the only list of them: the linker refuses a field that is not here, and writes
`clear(run, moment)` from it. The names are stored, so they never change.
"""

# A visit ends only by entering a state. A run that fails or is cancelled stays in its visit, so a
# field that must not outlive the run needs RUN too. A chart has several visits at once, so VISIT
# clears nothing of it, and ATTEMPT and ACTION only the `more` of that action.
ATTEMPT, ACTION, VISIT, RUN = "attempt_ends", "action_ends", "visit_ends", "run_ends"
# A retry, a rewind, or a turn into the states that tidy up.
RESTART = "restarts"

# Each with the moments that clear it. One with none is removed by its owner, or stays for good.
FIELDS: dict[str, tuple[str, ...]] = {
    # The attempt whose start is in the timeline, and its stream entry.
    "began": (ATTEMPT, ACTION),
    "began_entry": (ATTEMPT, ACTION),
    "attempt": (ACTION,),  # The last attempt that failed.
    "failures": (ACTION, RESTART),  # Those that count towards `max_attempts`.
    "streamed": (ACTION,),  # The last attempt that wrote a chunk.
    "streamed_from": (ACTION,),  # The number of chunks before its first.
    "hushed": (ACTION,),  # Until when its writes wait for an interrupt (interruptions.lua).
    "scope": (ACTION,),  # What sets its `once` results apart from those of other actions.
    "fan": (ACTION,),  # The open fan-out (fans.lua).
    "timers": (VISIT, RUN),  # Those of this visit, soonest first (visit_timers.lua).
    "deadline": (VISIT, RUN),  # A workflow's `must_complete_within`.
    "seen": (VISIT,),  # The last event as of the action's last look at the mailbox.
    "paused": (RUN, RESTART),
    "aborting": (RUN, RESTART),  # The state to go to once the action in flight has ended.
    "blocked": (RUN,),  # The next envelope needs a verdict.
    "error": (RESTART,),  # Why it failed, as JSON.
    "unarmed": (RESTART,),  # It failed because its timers could not be set.
    "expires": (RESTART,),  # When `keep_for` deletes it.
    # A chart's states (configuration.lua), and what its history states remember.
    "leaves": (),
    "trails": (),
    "history": (),
    "actions": (),  # Those that are due or going. Each has its own ATTEMPT and ACTION fields.
    "unsettled": (RUN,),  # It has yet to try its eventless transitions (settling.lua).
    "judging": (),  # The `rev` for which a verdict task was made.
    "mail": (),  # The number of envelopes in its mailbox.
    "undelivered": (),  # The number of those that were kept as undelivered.
    "awaited": (),  # Events that are no longer early, from before a fork or migration.
    "reserved": (),  # By event, the children that may yet send it.
    "parent": (),
    "root": (),  # The top of its family, unless that is itself or its parent (descendants.lua).
    "listeners": (),  # The runs to tell of its end (family.lua).
    # The sizes of rosters (rosters.lua): attached children, `once` results and artifacts.
    "children": (),
    "once": (),
    "artifacts": (),
    "artifact_writes": (),  # So that the head differs after every change, which an export checks.
    "keyed": (),  # It has an idempotency key.
    "chunks": (),  # The number of chunks that it has streamed.
    "lists": (),  # By key, the number of appended segments (data.lua).
    "texts": (),  # The keys among those that hold text.
    "appended": (),  # About how many bytes those hold.
    "generation": (),  # How many long lists have been dropped.
    "edition": (),  # Names a large state as it now is (editions.lua).
    "paged": (),  # Its state may hold stand-ins for pages.
    "snapshot_gap": (),  # For a large state, the bytes of history between snapshots.
    "room": (),  # What a large state can take before it is measured again.
    "prune_at": (),  # When `keep_history` next drops what is old (pruning.lua).
    "cut": (),  # How far it will drop then.
    "dropped": (),  # How far it has: {records, events, chunks}.
    "former": (),  # The definitions that it was migrated from.
}
