"""Each error that the service documents, against the retry rules and the advice in its text."""

import json

import httpx
import pytest

from ark_tasks import (
    BYTEPLUS_URL,
    VOLCENGINE_URL,
    APIError,
    ClientClosedError,
    ConfigurationError,
    DeliveryUnknownError,
    DownloadError,
    InvalidResponseError,
    NotFoundError,
    TransportError,
)
from ark_tasks._api import retry
from ark_tasks._api.config import Key
from ark_tasks._api.failures import failure
from ark_tasks._io.port import Reply
from tests.support import KEY, times

SEND, CREATE = "POST /sessions/sesn-1/events", "POST /sessions"
CANCEL = "POST /sessions/sesn-1/tasks/task-1/cancel"

# A read goes again; a write goes again; a write may have taken effect.
FINAL = (False, False, False)
READ_AGAIN = (True, False, False)
PUT_OFF = (True, True, False)
UNCLEAR = (True, False, True)
FINAL_AND_UNCLEAR = (False, False, True)

CODES = [
    # status, code, the rules for a send, what the advice says
    (400, "InvalidParameter", FINAL, None),
    (400, "InvalidParameter.Limit", FINAL, None),
    (400, "MissingParameter", FINAL, None),
    (400, "InvalidPayload", FINAL, None),
    (400, "EmptyEvents", FINAL, None),
    (400, "InvalidAction", FINAL, "once it has changed"),
    (400, "RequiresActionRejected", FINAL, "nothing was stored"),
    (400, "RuntimeRejected", FINAL, None),
    (400, "ManagedAgentsRejected", FINAL, None),
    (400, "ManagedAgentsInvalidAgent", FINAL, None),
    (401, "AuthenticationError", FINAL, "Check the key"),
    (401, "", FINAL, "Check the key"),
    (401, "MissingHeader", FINAL, "drops the Authorization header"),
    (401, "MCPInvalidCredential", FINAL, "not the API key"),
    (401, "MCPNeedsReauth", FINAL, "not the API key"),
    (401, "SomethingNew", FINAL, None),
    (403, "AccessDenied", FINAL, "allowed to use"),
    (403, "AccountOverdueError", FINAL, "overdue"),
    (403, "OperationDenied", FINAL, None),
    (403, "OperationDenied.ServiceNotOpen", FINAL, None),
    (403, "OperationDenied.SessionTerminated", FINAL, "Start another"),
    (404, "InvalidSession.NotFound", FINAL, "deleted"),
    (404, "ManagedAgentNotOpen", FINAL, "Activate"),
    (404, "PathNotFound", FINAL, None),
    (404, "ResourceNotFound", FINAL, None),
    (404, "InvalidAgent.NotFound", FINAL, None),
    (404, "", FINAL, None),
    (407, "", FINAL, "proxy wants a user name"),
    (408, "", UNCLEAR, None),
    (409, "SessionBusy", FINAL, "go idle"),
    (409, "Conflict", FINAL, "queue full"),
    (409, "ResourceConflict", FINAL, "queue full"),
    (413, "RequestTooLarge", FINAL, "by URL or file id"),
    (413, "RequestBodyTooLarge", FINAL, "by URL or file id"),
    (424, "UpstreamUnavailable", READ_AGAIN, "MCP server"),
    (424, "MCPInvalidResponse", FINAL, "MCP server"),
    (425, "", PUT_OFF, None),
    (429, "", PUT_OFF, None),
    (429, "APIAccountRpmRateLimitExceeded", PUT_OFF, None),
    (429, "RateLimitExceeded.Endpoint", PUT_OFF, None),
    (429, "ModelAccountTpmRateLimitExceeded", PUT_OFF, None),
    (429, "AccountRateLimitExceeded", PUT_OFF, None),
    (429, "ServerOverloaded", PUT_OFF, None),
    (429, "RequestBurstTooFast", PUT_OFF, None),
    (429, "InflightBatchsizeExceeded", PUT_OFF, None),
    (429, "SessionQuotaExceeded", FINAL, "Waiting will not help"),
    (429, "SetLimitExceeded", FINAL, "Raise it"),
    (429, "QuotaExceeded", FINAL, "quota"),
    (498, "", FINAL, None),
    (499, "RequestCanceled", UNCLEAR, None),
    (500, "InternalServiceError", UNCLEAR, None),
    (500, "SideEffectFailed", PUT_OFF, None),
    (502, "ManagedAgentsUnavailable", UNCLEAR, None),
    (503, "", UNCLEAR, None),
    (504, "", UNCLEAR, None),
]


def refusal(status, code="", *, to=SEND, base_url=VOLCENGINE_URL, body=None):
    body = body or json.dumps({"error": {"code": code, "message": "Refused"}}).encode()
    return failure(to, Reply(status, httpx.Headers(), body), Key(KEY), 0, base_url)


def rules(error):
    return retry.is_transient(error), retry.may_resend(error), retry.is_unclear(error)


@pytest.mark.parametrize(("status", "code", "expected", "advice"), CODES)
def test_each_code_has_its_rules_and_true_advice(status, code, expected, advice):
    error = refusal(status, code)
    assert rules(error) == expected
    assert retry.is_throttled(error) == (status == 429 and expected == PUT_OFF)
    assert not retry.is_stray(error)
    added = str(error).partition("Refused.")[2]
    if advice:
        assert advice in added
    else:
        assert added == (" It may have taken effect." if expected == UNCLEAR else "")
    assert ("Check the key" in added) == (advice == "Check the key")


@pytest.mark.parametrize(
    ("status", "code", "to", "expected"),
    [
        (500, "SideEffectFailed", SEND, PUT_OFF),
        (500, "SideEffectFailed", CREATE, UNCLEAR),
        (500, "SideEffectFailed", CANCEL, UNCLEAR),
        (502, "ManagedAgentsUnavailable", CREATE, PUT_OFF),
        (502, "ManagedAgentsUnavailable", CANCEL, UNCLEAR),
        (502, "", CREATE, UNCLEAR),
    ],
)
def test_a_server_error_is_harmless_only_where_the_vendor_says_so(status, code, to, expected):
    assert rules(refusal(status, code, to=to)) == expected


@pytest.mark.parametrize(
    ("error", "expected", "stray"),
    [
        (TransportError("Lost.", maybe_sent=True), UNCLEAR, False),
        (TransportError("Refused.", maybe_sent=False), PUT_OFF, False),
        (TransportError("[SSL: CERTIFICATE_VERIFY_FAILED]", maybe_sent=False), PUT_OFF, False),
        (InvalidResponseError("", cause="not_json"), UNCLEAR, True),
        (InvalidResponseError("", cause="not_a_stream"), UNCLEAR, True),
        (InvalidResponseError("", cause="shape"), UNCLEAR, True),
        (refusal(302), READ_AGAIN, True),
        (refusal(403, body=b"\n<html>Blocked</html>"), READ_AGAIN, True),
        (refusal(502, body=b"<html>Bad gateway</html>"), UNCLEAR, True),
        (refusal(400, body=b'{"code": "InvalidParameter", "message": "<id>"}'), FINAL, False),
        (InvalidResponseError("", cause="too_large"), FINAL_AND_UNCLEAR, False),
        (InvalidResponseError("", cause="too_deep"), FINAL_AND_UNCLEAR, False),
        (InvalidResponseError("", cause="cursor_loop"), FINAL_AND_UNCLEAR, False),
        (DownloadError("No link."), FINAL, False),
        (DownloadError("", status_code=403), FINAL, False),
        (DownloadError("", status_code=408), READ_AGAIN, False),
        (DownloadError("", status_code=429), READ_AGAIN, False),
        (DownloadError("", status_code=500), READ_AGAIN, False),
        (ConfigurationError(""), FINAL, False),
        (ClientClosedError(""), FINAL, False),
        (KeyboardInterrupt(), FINAL, False),
    ],
)
def test_faults_without_a_code_have_their_rules(error, expected, stray):
    assert (rules(error), retry.is_stray(error)) == (expected, stray)
    assert not retry.is_throttled(error)


@pytest.mark.parametrize(
    ("error", "asked", "granted"),
    [
        (None, 0, 0),
        (TransportError(""), 0, 0),
        (APIError(""), 0, 0),
        (APIError("", retry_after=7), 7, 7),
        (APIError("", retry_after=3600), 3600, 600),
    ],
)
def test_a_wait_obeys_retry_after_up_to_ten_minutes(error, asked, granted):
    assert (retry.asked_delay(error), retry.granted_delay(error)) == (asked, granted)


def test_advice_fits_the_request_and_the_base_url():
    assert "VOLCENGINE_URL" in str(refusal(401, base_url=BYTEPLUS_URL))
    assert "busy" not in str(refusal(409, "ResourceConflict", to="POST /agents"))
    assert "effect" not in str(refusal(500, to="GET /sessions"))
    assert "/api/v3" in str(refusal(405, base_url="https://ark.test"))
    assert "/api/v3" not in str(refusal(404, "InvalidTask.NotFound", base_url="https://ark.test"))


@pytest.mark.parametrize(("status", "code", "expected", "advice"), CODES)
def test_the_clients_follow_the_rules(session, fake_ark, status, code, expected, advice):
    fake_ark.fail(status, code, times=None, on="get_task")
    fake_ark.fail(status, code, times=None, on="send")
    with pytest.raises(APIError) as caught:
        session.get_task("task-1")
    assert (caught.value.status_code, caught.value.code) == (status, code)
    assert caught.value.request_id == f"req-{len(fake_ark.requests)}"
    with pytest.raises(DeliveryUnknownError if expected[2] else APIError):
        session.send_message("hi")
    tries = [len(times(fake_ark, operation)) for operation in ("get_task", "send")]
    assert tries == [3 if again else 1 for again in expected[:2]]


def test_a_turn_and_a_creation_that_took_no_effect_go_again_at_once(clients, fake_ark):
    fake_ark.fail(502, "ManagedAgentsUnavailable", on="create_session")
    fake_ark.fail(500, "SideEffectFailed", on="send")
    turn = clients.of(fake_ark).create_session("agent-1", "env-1").run_turn("hi")
    (remote,) = fake_ark.sessions.values()
    assert (turn.text, len(remote.messages)) == ("OK.", 1)
    assert fake_ark.clock.elapsed < 30


@pytest.mark.parametrize("body", [b"", b"404 page not found", b'{"code": "PathNotFound"}'])
def test_a_base_url_without_its_path_is_named(clients, served, fake_ark, body):
    fake_ark.reply_with(body, status=404)
    with pytest.raises(NotFoundError, match="ends in /api/v3"):
        clients.at(served.removesuffix("/api/v3")).session("sesn-1").info()
