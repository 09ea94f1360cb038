import pytest


@pytest.fixture
def client(clients, fake_ark):
    return clients.of(fake_ark)


@pytest.fixture(params=["brackets", "json", "ignored", "strict brackets", "strict json"])
def any_tag_filter(request, fake_ark):
    fake_ark.tag_filter = request.param.split()[-1]
    fake_ark.refuse_other_tag_syntax = "strict" in request.param
