"""The figures mean something only while the replay server acts as a service would."""

import asyncio
from datetime import timedelta

import pytest

from ark_tasks import ArkTasks
from tests.benchmarks import worker
from tests.benchmarks.compare import replay_server


@pytest.fixture(scope="module")
def url():
    with replay_server() as address:
        yield address


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_history_honours_bounds_order_types_and_page_size(url, order):
    with ArkTasks(api_key="k", base_url=url) as client:
        session = client.session("still.300")
        events = list(session.list_events())
        since = events[50].processed_at - timedelta(seconds=0.1)
        until = events[249].processed_at + timedelta(seconds=0.1)
        query = {"types": "agent.thinking", "order": order, "since": since, "until": until}
        pages = list(session.list_events(**query, page_size=7).pages())
    wanted = [event for event in events[50:250] if event.type == "agent.thinking"]
    assert len(pages[0].items) == 7
    assert [e for page in pages for e in page.items] == wanted[:: 1 if order == "asc" else -1]


def test_a_turn_is_played_with_the_added_latency(url):
    async def main():
        library = worker.Ours(url, "async")
        async with library.client:
            return await worker.far_turn(library, 2000)

    to_send, to_return = asyncio.run(main())
    assert to_send >= 0.1
    assert to_return >= 0
