"""A chart in memory, written from appendix D of the W3C's SCXML recommendation.

It departs from that text in one place. A history target counts as a child of its parent in finding
a transition's domain; the text would enter states that it has not left.
"""

from dataclasses import dataclass, field

MOST_STEPS = 100


@dataclass(eq=False)
class Transition:
    """`guard` is ("payload", value) or ("in", state)."""

    source: "Node"
    event: str | None
    targets: list["Node"]
    guard: tuple | None = None
    in_python: bool = False
    interrupt: bool = False
    logs: bool = False


@dataclass(eq=False)
class Node:
    """`kind` is "state", "parallel", "final", "shallow" or "deep"."""

    name: str
    kind: str
    parent: "Node | None"
    children: list["Node"] = field(default_factory=list)
    histories: list["Node"] = field(default_factory=list)
    initial: list["Node"] = field(default_factory=list)
    transitions: list[Transition] = field(default_factory=list)
    timer: tuple[int, Transition] | None = None
    on_done: Transition | None = None
    on_error: Transition | None = None
    queue: str | None = None

    def __repr__(self):
        return self.name

    @property
    def ancestors(self):
        return [self.parent, *self.parent.ancestors] if self.parent else []

    @property
    def subtree(self):
        return [self, *(node for child in self.children for node in child.subtree)]

    def holds(self, other):
        return other is self or self in other.ancestors


class Model:
    def __init__(self, root):
        self.root, self.order = root, root.subtree
        self.visits, self.history, self.busy, self.timers = {}, {}, [], []
        self.visit = self.now = 0
        self.failed = False
        self.waited, self.mail, self.log, self.moves = set(), [], [], []
        self.internal, self.payload, self.fresh = [], {}, []
        self.enter([Transition(root, None, root.initial or root.children[:1])])
        self.macrostep()

    def sorted(self, states):
        return sorted(states, key=self.order.index)

    @property
    def leaves(self):
        return [state for state in self.sorted(self.visits) if not state.children]

    @property
    def status(self):
        return "failed" if self.failed else "running" if self.busy else "waiting_event"

    def domain(self, transition):
        for ancestor in transition.source.ancestors:
            if ancestor.kind != "parallel" and all(
                ancestor in t.ancestors for t in transition.targets
            ):
                return ancestor
        return self.root

    def exit_set(self, transitions):
        domains = [self.domain(each) for each in transitions if each.targets]
        return {state for state in self.visits if any(d in state.ancestors for d in domains)}

    def passes(self, transition):
        kind, value = transition.guard or (None, None)
        return not kind or (
            value in self.visits if kind == "in" else self.payload.get("k") == value
        )

    def select(self, event, is_enabled):
        enabled = []
        for leaf in self.leaves:
            candidates = (t for s in (leaf, *leaf.ancestors) for t in s.transitions)
            first = next((t for t in candidates if t.event == event and is_enabled(t)), None)
            if first and first not in enabled:
                enabled.append(first)
        return enabled

    def without_conflicts(self, enabled):
        filtered = []
        for new in enabled:
            conflicting = [old for old in filtered if self.exit_set([new]) & self.exit_set([old])]
            if all(old.source in new.source.ancestors for old in conflicting):
                filtered = [old for old in filtered if old not in conflicting] + [new]
        return filtered

    def microstep(self, transitions):
        exits = {each: self.sorted(self.exit_set([each])) for each in transitions}
        for state in self.exit_set(transitions):
            for history in state.histories:
                inside = [each for each in self.visits if state in each.ancestors]
                deep = [each for each in inside if not each.children]
                shallow = [each for each in inside if each.parent is state]
                self.history[history] = deep if history.kind == "deep" else shallow
        stopped = {state for each in transitions for state in self.stops(each)}
        self.busy = [state for state in self.busy if state not in stopped]
        for state in self.exit_set(transitions):
            has_rested = (state, self.visits.pop(state)) not in self.fresh
            self.waited.update([state] * (has_rested and not (state.children or state.queue)))
        self.timers = [timer for timer in self.timers if timer[1] in self.visits]
        self.log += [each.source.name for each in transitions if each.logs]
        for each, entered in zip(transitions, self.enter(transitions), strict=True):
            self.moves.append(
                (each.source.name, *([s.name for s in x] for x in (exits[each], entered)))
            )

    def enter(self, transitions):
        entries = []
        for transition in transitions:
            found = set()
            for target in transition.targets:
                self.add_descendants(target, found)
            for target in transition.targets:
                self.add_ancestors(target, self.domain(transition), found)
            entries.append(self.sorted(found))
        for state in self.sorted(state for some in entries for state in some):
            self.visits[state] = self.visit = self.visit + 1
            self.fresh.append((state, self.visit))
            self.busy += [state] * bool(state.queue)
            done = state.parent if state.kind == "final" else None
            while done and self.is_done(done):
                self.internal.append((done, self.visits[done]))
                done = done.parent if done.parent and done.parent.kind == "parallel" else None
        return entries

    def add_descendants(self, state, found):
        if state.kind in ("shallow", "deep"):
            own = [each for each in state.parent.initial if each.kind not in ("shallow", "deep")]
            targets = self.history.get(state) or state.initial or own or state.parent.children[:1]
            return self.add_targets(targets, state.parent, found)
        found.add(state)
        if state.children:
            self.add_targets(state.initial or state.children[:1], state, found)
        return None

    def add_targets(self, targets, parent, found):
        for target in targets:
            self.add_descendants(target, found)
        for target in targets:
            self.add_ancestors(target, parent, found)
        self.add_regions(parent, found)

    def add_ancestors(self, state, until, found):
        for ancestor in state.ancestors[: state.ancestors.index(until)]:
            found.add(ancestor)
            self.add_regions(ancestor, found)

    def add_regions(self, state, found):
        for region in state.children if state.kind == "parallel" else ():
            if not any(region.holds(each) for each in found):
                self.add_descendants(region, found)

    def is_done(self, state):
        if state.kind == "parallel":
            return all(map(self.is_done, state.children))
        return any(child.kind == "final" and child in self.visits for child in state.children)

    def next_done(self):
        while self.internal:
            state, visit = self.internal.pop(0)
            if state.on_done and self.visits.get(state) == visit and self.is_done(state):
                return [state.on_done]
        return []

    def macrostep(self):
        for step in range(MOST_STEPS + 1):
            enabled = self.without_conflicts(self.select(None, self.passes)) or self.next_done()
            if not enabled:
                break
            if step == MOST_STEPS:
                self.failed = True
                return
            self.microstep(enabled)
        for state, visit in sorted(self.fresh, key=lambda each: self.order.index(each[0])):
            if state.timer and self.visits.get(state) == visit:
                self.timers.append((self.now + state.timer[0], state))
        self.fresh, self.payload = [], {}
        if not self.busy:
            self.waited.update(self.leaves)

    # What follows is not SCXML's: the mailbox, visits, and the results of actions.

    def stops(self, transition):
        if transition.targets:
            return self.exit_set([transition]).intersection(self.busy)
        return {s for s in self.busy if transition.interrupt and transition.source.holds(s)}

    def disturbed(self, transition):
        return self.stops(transition) | {transition.source}.intersection(self.busy)

    def is_held(self, transition):
        return bool(self.disturbed(transition)) and not transition.interrupt

    def candidates(self, event):
        return [t for state in self.visits for t in state.transitions if t.event == event]

    def takers(self, event):
        def takes(leaf):
            return any(t.event == event for s in (leaf, *leaf.ancestors) for t in s.transitions)

        return [state for state in self.order if not state.children and takes(state)]

    def may_come(self, event):
        def are_beside(one, other):
            holder = next(each for each in (one, *one.ancestors) if each.holds(other))
            return holder.kind == "parallel" and holder not in (one, other)

        return any(not are_beside(s, taker) for s in self.busy for taker in self.takers(event))

    def is_stale(self, transition, visit):
        touched = self.exit_set([transition]) or [transition.source]
        return visit is not None and any(self.visits[state] > visit for state in touched)

    def route(self, event, payload, visit):
        candidates, self.payload = self.candidates(event), payload
        if visit not in (None, self.visit) and all(self.is_stale(t, visit) for t in candidates):
            return "stale_visit"
        held = [each for each in candidates if self.is_held(each)]
        waits = any(t.source in s.ancestors for t in held for s in self.disturbed(t))
        if not candidates and not self.may_come(event):
            return "no_transition"
        enabled = self.select(event, lambda each: each in held or self.passes(each))
        chosen = self.without_conflicts(enabled)
        refusal = "guard_refused"
        if not candidates or any(t in held and (t.guard or t in chosen) for t in enabled):
            chosen = self.without_conflicts(
                self.select(event, lambda each: each not in held and self.passes(each))
            )
            if not any(each.interrupt for each in chosen):
                queued = any(each[0] == event for each in self.mail)
                is_early = not (queued or self.waited.intersection(self.takers(event)))
                return "queued" if waits else "queued?" if is_early else "busy?"
        if chosen and any(self.is_stale(each, visit) for each in chosen):
            chosen, refusal = [], "stale_visit"
        if not chosen:
            return "queued" if waits else refusal
        self.waited.update(
            next(leaf for leaf in self.leaves if self.reaches(leaf, each, event))
            for each in chosen
            if not each.interrupt
        )
        self.microstep(chosen)
        self.macrostep()
        return "applied"

    def reaches(self, leaf, transition, event):
        candidates = (t for s in (leaf, *leaf.ancestors) for t in s.transitions if t.event == event)
        return (
            next((t for t in candidates if self.passes(t) and not self.is_held(t)), None)
            is transition
        )

    def send(self, event, payload, visit):
        if self.failed:
            return "ended"
        outcome = self.route(event, payload, visit)
        if outcome.endswith("?"):
            # An interrupt whose guard refuses has the last word.
            tried = [t for t in self.candidates(event) if t.guard and not self.is_held(t)]
            refused = any(t.interrupt for t in self.candidates(event)) and any(
                map(self.is_refused, tried)
            )
            outcome = "guard_refused" if refused else outcome[:-1]
        if outcome == "queued":
            self.mail.append((event, payload, visit))
        self.read_mail()
        return outcome

    def is_refused(self, transition):
        def is_tried(leaf):
            for state in (leaf, *leaf.ancestors):
                own = [t for t in state.transitions if t.event == transition.event]
                if any(self.passes(t) for t in own if not self.is_held(t)):
                    return False
                if transition in own:
                    return True
            return False

        return any(map(is_tried, self.leaves))

    def read_mail(self):
        def is_wanted(letter):
            candidates = self.candidates(letter[0])
            first = self.select(letter[0], bool)
            if not any(each.guard for each in first):
                candidates = self.without_conflicts(first)
            if candidates:
                return not any(map(self.disturbed, candidates))
            return not self.may_come(letter[0])

        while not self.failed and (letter := next(filter(is_wanted, self.mail), None)):
            self.mail.remove(letter)
            self.route(*letter)

    def finish(self, state, event):
        """The state's action returns the event, or fails if that is "fail"."""

        def is_enabled(transition):
            source = transition.source
            is_beside = not (source.holds(state) or state.holds(source))
            is_busy = any(source.holds(each) for each in self.busy if each is not state)
            return self.passes(transition) and (transition.interrupt or not (is_beside and is_busy))

        self.payload = {"k": 1} if event else {}
        chosen = self.without_conflicts(self.select(event, is_enabled)) if event else []
        if event and not chosen:
            self.payload = {}
            sources = (s for s in (state, *state.ancestors) if s.on_error)
            inherited = (
                s
                for s in sources
                if s is state or not any(t.holds(state) for t in s.on_error.targets)
            )
            chosen = [each.on_error for each in inherited][:1]
            if not chosen:
                self.failed = True
                return
        self.busy.remove(state)
        self.microstep(chosen)
        self.macrostep()
        self.read_mail()

    def advance(self, seconds):
        """Timers that are due together fire in the order in which they were set."""
        end = self.now + seconds
        while not self.failed and (due := [t for t in self.timers if t[0] <= end]):
            timer, self.payload = min(due, key=lambda each: each[0]), {}
            self.timers.remove(timer)
            self.now = timer[0]
            self.microstep([timer[1].timer[1]])
            self.macrostep()
            self.read_mail()
        self.now = end
