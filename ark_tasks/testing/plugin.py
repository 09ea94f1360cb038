"""The pytest fixtures. pytest loads this in every run, so the real imports wait for first use."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .. import ArkTasks, AsyncArkTasks
    from . import FakeArk


@pytest.fixture
def fake_ark() -> Iterator[FakeArk]:
    """A fresh fake Ark service with a virtual clock."""
    from . import FakeArk

    with FakeArk() as fake:
        yield fake


@pytest.fixture
def ark_client(fake_ark: FakeArk) -> Iterator[ArkTasks]:
    """A sync client of `fake_ark`."""
    with fake_ark.client() as client:
        yield client


@pytest.fixture
def async_ark_client(fake_ark: FakeArk) -> AsyncArkTasks:
    """An async client of `fake_ark`. It holds no socket, so it suits any asyncio test runner."""
    return fake_ark.async_client()
