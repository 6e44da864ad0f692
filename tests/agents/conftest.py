import pytest

from tests.agents.provider import Provider


@pytest.fixture
async def provider():
    async with Provider() as started:
        yield started
