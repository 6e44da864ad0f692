import asyncio
import inspect


async def eventually(condition, timeout=20):
    """Return the first true value of a sync or async function."""
    deadline = asyncio.get_running_loop().time() + timeout
    while True:
        value = condition()
        value = await value if inspect.isawaitable(value) else value
        if value:
            return value
        assert asyncio.get_running_loop().time() < deadline, f"still false after {timeout} s"
        await asyncio.sleep(0.01)
