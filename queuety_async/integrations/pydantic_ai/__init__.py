"""A durable session for a Pydantic AI agent. It needs the extra `pydantic-ai`."""

from queuety_async.integrations.pydantic_ai.saving import idempotency_key
from queuety_async.integrations.pydantic_ai.session import agent_session

__all__ = ["agent_session", "idempotency_key"]
