"""LangGraph with its Postgres checkpointer. A graph runs in the caller's process."""

import itertools
import uuid
from typing import TypedDict

from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt
from psycopg import AsyncConnection
from psycopg.rows import dict_row

from bench.contenders.base import MESSAGE, Contender, plan_for

CONNECTIONS = 10


class Session(TypedDict, total=False):
    thread_id: int
    message: str
    plan: str
    approved: bool


async def awaiting_user(state):
    return interrupt("user_message")


async def planning(state):
    return {"plan": plan_for(state["message"])}


async def awaiting_review(state):
    return {"approved": interrupt("approve")["approved"] is True}


class Side(Contender):
    async def connect(self):
        graph = StateGraph(Session).add_sequence([awaiting_user, planning, awaiting_review])
        graph.add_edge(START, "awaiting_user").add_edge("awaiting_review", END)
        # A saver runs one query at a time, even on a pool, so each connection gets its own.
        options = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
        savers = [
            AsyncPostgresSaver(await AsyncConnection.connect(self.url, **options))
            for _ in range(CONNECTIONS)
        ]
        await savers[0].setup()
        self.graphs = itertools.cycle([graph.compile(checkpointer=saver) for saver in savers])

    async def session(self, number):
        graph, session_id = next(self.graphs), uuid.uuid4().hex
        for given in (
            {"thread_id": number},
            Command(resume={"message": MESSAGE}),
            Command(resume={"approved": True}),
        ):
            await graph.ainvoke(given, {"configurable": {"thread_id": session_id}})
        return session_id

    async def outcome(self, session_id):
        stored = await next(self.graphs).aget_state({"configurable": {"thread_id": session_id}})
        return not stored.next and stored.values["approved"], stored.values["plan"]
