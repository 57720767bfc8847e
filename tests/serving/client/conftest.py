import asyncio

import pytest

from serving.client import AsyncClient, Client
from tests.serving.client.stock import Stock, running


@pytest.fixture
def stock():
    with running(Stock()) as stock:
        yield stock


class Awaited:
    """An `AsyncClient` that is called as a `Client` is, so that one test fits both."""

    def __init__(self, *arguments, **options):
        self._client, self._runner = AsyncClient(*arguments, **options), asyncio.Runner()

    def __getattr__(self, name):
        method = getattr(self._client, name)
        return lambda *arguments, **options: self._runner.run(method(*arguments, **options))

    def __enter__(self):
        return self

    def __exit__(self, *error):
        with self._runner:
            self.close()


@pytest.fixture(params=[Client, Awaited], ids=["blocking", "asyncio"])
def connect(request):
    return request.param
