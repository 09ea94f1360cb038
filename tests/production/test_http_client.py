"""What httpx documents for a client, in `http_client=`. All over real sockets."""

import gzip
import json

import httpx
import pytest

from ark_tasks import (
    ClientClosedError,
    DeliveryUnknownError,
    DownloadError,
    InvalidResponseError,
    NotFoundError,
    RetryPolicy,
    TransportError,
)
from tests.support import KEY

QUICKLY = RetryPolicy(initial_delay=0.01)


@pytest.fixture
def using(clients, served):
    def make(timeout=5, **options):
        http = clients.http_client(**options)
        return clients.at(served, http_client=http, timeout=timeout, retry=QUICKLY)

    return make


@pytest.fixture
def hook(clients):
    """Makes a function into a hook for either client, which may read the body first."""

    def make(then, *, read=False):
        def blocking(message):
            if read:
                message.read()
            then(message)

        async def awaiting(message):
            if read:
                await message.aread()
            then(message)

        return awaiting if clients.loop else blocking

    return make


RESPONSE_HOOKS = {
    "logs the body": (lambda response: (response.text, response.elapsed), True),
    "raises for the status": (httpx.Response.raise_for_status, False),
    "reads and raises": (httpx.Response.raise_for_status, True),
    "wants JSON": (httpx.Response.json, True),
}


@pytest.fixture(params=RESPONSE_HOOKS)
def hooked(request, using, hook):
    then, read = RESPONSE_HOOKS[request.param]
    return using(event_hooks={"response": [hook(then, read=read)]})


def test_a_response_hook_changes_no_result(hooked, use_everything, fake_ark):
    use_everything(hooked)
    assert len(fake_ark.requests_to("stream")) == 1


def test_a_response_hook_changes_no_error_and_no_retry(hooked, remote, fake_ark, tmp_path):
    session = hooked.session(remote.id)
    fake_ark.fail(429, on="send")
    session.send_message("hi")
    assert remote.messages == ["hi"]
    fake_ark.fail(404, "ManagedAgentNotOpen", on="stream")
    with pytest.raises(NotFoundError, match="Activate"), session.stream_events():
        pass
    fake_ark.expire_links()
    with pytest.raises(DownloadError) as caught:
        session.download_video(remote.add_task(states=["succeeded"], video=b"v").task_id, tmp_path)
    assert caught.value.expired
    fake_ark.reply_with(b"", status=302, headers={"Location": "/login"}, times=None)
    with pytest.raises(InvalidResponseError, match="redirect"):
        session.info()


def test_hooks_see_each_request_and_the_body_of_each_call(using, hook, use_everything, fake_ark):
    requests, bodies = [], {}

    def note(response):
        bodies[response.headers["x-request-id"]] = response.content

    hooks = {"request": [hook(requests.append, read=True)], "response": [hook(note, read=True)]}
    use_everything(using(event_hooks=hooks))
    assert len(requests) == len(fake_ark.requests)
    seen = {sent.operation: bodies.get(f"req-{n}") for n, sent in enumerate(fake_ark.requests, 1)}
    assert json.loads(seen["get_task"])["state"] == "succeeded"
    assert seen["stream"] == seen["download"] == b""


def test_a_compressed_reply_reaches_both_the_hook_and_the_caller(using, hook, fake_ark):
    seen = []
    client = using(event_hooks={"response": [hook(lambda r: seen.append(r.json()), read=True)]})
    fake_ark.reply_with(gzip.compress(b'{"a": 1}'), headers={"Content-Encoding": "gzip"})
    assert [client.request("GET", "/x")] == seen == [{"a": 1}]


def test_a_hook_that_fails_is_logged_and_hides_no_receipt(using, hook, remote, caplog):
    client = using(event_hooks={"response": [hook(lambda response: 1 / 0)]})
    assert client.session(remote.id).send_message("hi").id
    assert "raised ZeroDivisionError" in caplog.text


def test_a_request_hook_can_forbid_a_request(using, hook, fake_ark):
    with pytest.raises(ZeroDivisionError):
        using(event_hooks={"request": [hook(lambda request: 1 / 0)]}).create_session("a", "e")
    assert not fake_ark.requests


def test_the_callers_own_requests_meet_their_hooks_as_before(clients, served, hook, remote):
    seen = []
    hooks = [hook(seen.append), hook(httpx.Response.raise_for_status)]
    http = clients.http_client(event_hooks={"response": hooks})
    for _ in range(2):
        clients.at(served, http_client=http).session(remote.id).info()
    with pytest.raises(httpx.HTTPStatusError):
        reply = http.get(f"{served}/sessions/none")
        clients.loop.run_until_complete(reply)
    assert (len(seen), len(http.event_hooks["response"])) == (3, 3)


@pytest.mark.parametrize("own_trace", [False, True])
def test_a_send_goes_again_only_if_it_never_left(
    clients, using, hook, remote, fake_ark, unheard, own_trace
):
    async def ignore(step, info):
        pass

    def trace(request):
        request.extensions["trace"] = ignore if clients.loop else lambda step, info: None

    options = {"event_hooks": {"request": [hook(trace)] * own_trace}}
    fake_ark.lose_reply(on="send")
    using(**options).session(remote.id).send_message("hi")
    assert remote.messages == ["hi"]
    http = clients.http_client(**options)
    with pytest.raises(TransportError, match="It was not sent"):
        clients.at(f"http://{unheard}", http_client=http, retry=QUICKLY).create_session("a", "e")


class Gateway(httpx.Auth):
    """Signs in to a company's gateway, and again when its token is refused."""

    requires_response_body = True

    def auth_flow(self, request):
        request.headers.update({"X-Token": "old", "Authorization": "Basic other"})
        if (yield request).status_code == 401:
            request.headers["X-Token"] = "new"
            yield request


def test_auth_adds_to_calls_and_streams_but_leaves_the_key_and_downloads_alone(
    using, use_everything, fake_ark
):
    fake_ark.fail(401, on="send")
    use_everything(using(auth=Gateway()))
    *calls, download = fake_ark.requests
    assert {sent.headers["authorization"] for sent in calls} == {f"Bearer {KEY}"}
    assert [sent.headers["x-token"] for sent in fake_ark.requests_to("send")] == ["old", "new"]
    assert fake_ark.requests_to("stream")[0].headers["x-token"] == "old"
    assert not {"x-token", "authorization"} & download.headers.keys()


def test_a_reply_lost_after_auth_sent_again_is_not_taken_for_the_first_refusal(using, fake_ark):
    fake_ark.fail(401)
    fake_ark.lose_reply()
    body = {"agent": "agent-1", "environment_id": "env-1"}
    with pytest.raises(TransportError, match="It may have taken effect"):
        using(auth=Gateway()).request("POST", "/sessions", json=body)
    assert len(fake_ark.sessions) == 1


def test_auth_may_send_a_request_of_its_own_making(using, remote, fake_ark):
    class Signer(httpx.Auth):
        def auth_flow(self, request):
            yield httpx.Request("GET", request.url, headers={**request.headers, "X-Signed": "1"})

    assert using(auth=Signer()).session(remote.id).info().id == remote.id
    assert fake_ark.requests[0].headers["x-signed"] == "1"


class Wrapper(httpx.BaseTransport, httpx.AsyncBaseTransport):
    """Reads each JSON reply, as a transport that logs or caches does, and passes it to `then`."""

    def __init__(self, clients, then=lambda response: None):
        self.inner = httpx.AsyncHTTPTransport() if clients.loop else httpx.HTTPTransport()
        self.then = then

    def handle_request(self, request):
        response = self.inner.handle_request(request)
        if "json" in response.headers.get("content-type", ""):
            response.read()
            self.then(request)
        return response

    async def handle_async_request(self, request):
        response = await self.inner.handle_async_request(request)
        if "json" in response.headers.get("content-type", ""):
            await response.aread()
            self.then(request)
        return response

    def close(self):
        self.inner.close()

    async def aclose(self):
        await self.inner.aclose()


@pytest.mark.parametrize("with_hook", [False, True])
def test_a_mounted_transport_may_read_the_body(clients, using, hook, use_everything, with_hook):
    seen = []
    hooks = {"response": [hook(httpx.Response.raise_for_status, read=True)] * with_hook}
    mounts = {"all://127.0.0.1": Wrapper(clients, seen.append)}
    use_everything(using(mounts=mounts, event_hooks=hooks))
    assert seen


def test_a_connect_error_after_the_request_left_is_not_believed(clients, using, remote):
    def fail(request):
        raise httpx.ConnectError("As a transport's own second try might.")

    with pytest.raises(DeliveryUnknownError):
        using(transport=Wrapper(clients, fail)).session(remote.id).send_message("hi")
    assert remote.messages == ["hi"]


def test_the_clients_other_settings_do_no_harm(using, use_everything, fake_ark):
    options = {"params": {"team": "a"}, "cookies": {"c": "1"}, "base_url": "http://127.0.0.1:1"}
    use_everything(using(**options, follow_redirects=True))
    *calls, download = fake_ark.requests
    assert all(sent.params["team"] == ["a"] and sent.headers["cookie"] for sent in calls)
    assert "team" not in download.params and "cookie" not in download.headers


def test_a_pool_that_streams_have_filled_is_named(using, remote):
    session = using(timeout=0.3, limits=httpx.Limits(max_connections=1)).session(remote.id)
    with session.stream_events(start="beginning"), pytest.raises(TransportError) as caught:
        session.send_message("hi")
    assert "It was not sent. The pool of http_client" in str(caught.value)
    session.send_message("hi")
    assert remote.messages == ["hi"]


def test_a_closed_http_client_is_named(clients, served):
    http = clients.http_client()
    clients.loop.run_until_complete(http.aclose()) if clients.loop else http.close()
    with pytest.raises(ClientClosedError, match="http_client"):
        clients.at(served, http_client=http).session("sesn-1").send_message("hi")
