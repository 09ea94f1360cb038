import asyncio
import json

import pytest

from ark_tasks import (
    AgentMessage,
    ClientClosedError,
    InvalidResponseError,
    NotFoundError,
    PreviewDelta,
    PreviewStart,
    ServerError,
    StreamLostError,
    StreamNotice,
    UnknownEvent,
    UserMessage,
    WaitTimeoutError,
)
from tests.support import drain, eventually, message_json, take, texts, times


def frame(value, newline="\n"):
    text = json.dumps(value, ensure_ascii=False)
    return f"data: {text}{newline}{newline}".encode(errors="backslashreplace")


def test_now_gives_only_what_comes_after_the_block_is_entered(session, remote, fake_ark):
    remote.say("old")
    with session.stream_events(timeout=100) as events:
        assert remote.open_streams == 1
        remote.say("new")
        assert texts(take(events, 1)) == ["new"]
        assert fake_ark.clock.elapsed == 0
        assert drain(events) == []
    assert remote.open_streams == 0


def test_a_new_subscription_does_not_wait_for_history(session, remote, fake_ark):
    remote.history_lag = 30
    with session.stream_events() as events:
        remote.say("a")
        assert (next(events).text, fake_ark.clock.elapsed) == ("a", 0)


def test_a_slow_ready_loses_nothing(live, remote):
    remote.ready_delay, remote.model_time, remote.history_lag = 0.8, 0, 30
    with live.stream_events(types="agent.message", timeout=10) as events:
        live.send_message("hi")
        assert next(events).text == "OK."


def test_without_ready_it_goes_on_after_three_seconds(session, remote, fake_ark):
    remote.send_ready = False
    with session.stream_events() as events:
        assert fake_ark.clock.elapsed == 3
        remote.say("a")
        assert next(events).text == "a"


def test_450_events_in_the_gap_after_a_cut_inside_a_frame(live, remote, fake_ark):
    expected = [str(number) for number in range(452)]
    with live.stream_events(timeout=20) as events:
        remote.say("0")
        got = take(events, 1)
        remote.drop_streams("mid_frame")
        for text in expected[1:-1]:
            remote.say(text)
        got += take(events, 450)
        remote.say("451")
        assert texts(got + take(events, 1)) == expected
    assert len(times(fake_ark, "stream")) == 2


@pytest.mark.parametrize("how", ["drain", "eof", "cut"])
def test_reconnects_after_any_end_and_a_503(live, remote, fake_ark, caplog, how):
    with live.stream_events(timeout=20) as events:
        fake_ark.fail(503, on="stream")
        remote.drop_streams(how)
        remote.say("in the gap")
        assert next(events).text == "in the gap"
    assert len(times(fake_ark, "stream")) == 3
    assert caplog.text.count("reconnecting") == 2


def test_draining_reconnects_even_if_the_server_keeps_the_socket(session, remote, fake_ark):
    with session.stream_events(timeout=1) as events:
        remote.push_raw(b": server draining, reconnect\n")
        drain(events)
    assert len(times(fake_ark, "stream")) == 2


def test_silence_reconnects_after_stall_timeout(session, remote, fake_ark):
    with session.stream_events(timeout=200) as events:
        remote.stall_streams()
        drain(events)
    assert times(fake_ark, "stream") == [0, pytest.approx(45.15, abs=0.11)]


def test_a_stall_is_noticed_while_blocked_in_a_real_read(live, remote):
    with live.stream_events(stall_timeout=0.2, timeout=4) as events:
        remote.stall_streams()
        notices = (item for item in events.with_notices() if item.kind != "caught_up")
        assert next(notices) == StreamNotice("reconnecting", "nothing came for 0.2 s")


def test_a_slow_caller_is_not_taken_for_a_stall(session, remote, fake_ark):
    with session.stream_events(stall_timeout=20, timeout=500) as events:
        fake_ark.clock.advance(300)
        drain(events)
    assert len(times(fake_ark, "stream")) == 1


def test_the_deadline_fires_among_heartbeats(clients, fake_ark, remote):
    with fake_ark.serve(speed=300) as url:
        stream = clients.at(url).session(remote.id).stream_events(timeout=0.3)
        with pytest.raises(WaitTimeoutError) as caught, stream as events:
            next(events)
    assert caught.value.checkpoint.session_id == remote.id


def test_the_deadline_fires_while_events_keep_coming(session, remote, fake_ark):
    with session.stream_events(timeout=5) as events:
        for _ in range(10):
            remote.say("x")
        next(events)
        fake_ark.clock.advance(5)
        with pytest.raises(WaitTimeoutError):
            next(events)


def test_odd_characters_crlf_and_a_bom_in_one_byte_chunks(live, remote):
    text = "你好\u2028世界\x85😀"
    remote.send_ready = False
    raw = b"\xef\xbb\xbf" + frame(message_json(text), "\r\n")
    remote._clock.call_later(0.3, lambda: [remote.push_raw(bytes([byte])) for byte in raw])
    with live.stream_events(timeout=10) as events:
        assert next(events).text == text


def test_odd_events_keep_their_neighbours_and_stay_serialisable(session, remote):
    with session.stream_events() as events:
        remote.emit("user.message", processed_at=None, content=[])
        remote.emit("x.new", novelty=1)
        remote.push_raw(frame({"id": "sevt-list", "type": ["a"]}))
        remote.say("half \ud83d")
        remote.say("after")
        got = take(events, 5)
    kinds = [UserMessage, UnknownEvent, UnknownEvent, AgentMessage, AgentMessage]
    assert [type(event) for event in got] == kinds
    assert texts(got) == texts(session.list_events()) == ["half \ufffd", "after"]
    assert all(json.loads(event.model_dump_json())["id"] == event.id for event in got)


def test_a_malformed_frame_is_reported_and_its_event_is_recovered(
    session, remote, fake_ark, caplog
):
    with session.stream_events(timeout=300) as events:
        fake_ark.clock.call_later(100, lambda: remote.push_raw(b'data: {"id": "sevt\n\n'))
        fake_ark.clock.call_later(100, lambda: remote.emit("x.garbled", push=False, late_by=30))
        fake_ark.clock.call_later(110, lambda: remote.say("after"))
        bad, *rest = drain(events)
    assert (bad.type, bad.payload) == ("", {"data": '{"id": "sevt'})
    assert [event.type for event in rest] == ["agent.message", "x.garbled"]
    assert "not JSON" in caplog.text
    assert len(times(fake_ark, "stream")) == 1


def test_an_event_without_an_id_is_not_repeated_by_history(session, remote):
    with session.stream_events(timeout=100) as events:
        remote.emit("x.nameless", id="")
        assert len(drain(events)) == 1


@pytest.mark.parametrize(
    ("data", "cause"), [(lambda: b"x" * 65 * 2**20, "64 MiB"), (lambda: b"[" * 10**6, "nested")]
)
def test_an_absurd_event_is_a_clear_error_after_its_neighbours(session, remote, data, cause):
    with session.stream_events() as events:
        remote.say("before")
        remote.push_raw(b"data: " + data() + b"\n\n")
        assert next(events).text == "before"
        with pytest.raises(StreamLostError, match=cause):
            next(events)


def test_a_reply_over_the_limit_is_refused_but_a_heavy_page_is_split(session, remote, fake_ark):
    fake_ark.reply_with(b" " * (64 * 2**20 + 1), times=2)
    with pytest.raises(InvalidResponseError, match="64 MiB"):
        session.info()
    remote.say("a")
    assert texts(session.list_events()) == ["a"]
    assert [r.param("limit") for r in fake_ark.requests_to("list_events")] == ["200", "25"]


def test_leaving_the_block_closes_the_connection(live, remote):
    with live.stream_events() as events:
        remote.say("a")
        for _ in events:
            break
    eventually(lambda: remote.open_streams == 0)
    with pytest.raises(ClientClosedError):
        next(events)


def test_a_cancelled_read_loses_nothing(fake_ark, remote):
    async def main():
        async with fake_ark.async_client().session(remote.id).stream_events() as events:
            remote.drop_streams()
            remote.say("a")
            fake_ark.delay(10, on="list_events")
            reading = asyncio.ensure_future(anext(events))
            await fake_ark.clock.asleep(5)
            reading.cancel()
            return await anext(events)

    assert asyncio.run(main()).text == "a"


def test_previews_come_on_request_survive_a_reconnect_and_leave_the_checkpoint(
    session, remote, fake_ark
):
    with session.stream_events(previews=True, types="agent.message") as events:
        remote.drop_streams()
        fake_ark.clock.call_later(100, lambda: remote.say("twelve chars"))
        start = next(events)
        token = events.checkpoint.token
        pieces = [(delta.text, events.text_so_far(delta.event_id)) for delta in take(events, 1)]
        second = next(events)
        assert (type(start), type(second)) == (PreviewStart, PreviewDelta)
        assert pieces == [("twelve c", "twelve c")]
        assert events.text_so_far(start.event_id) == "twelve chars"
        assert events.checkpoint.token == token
        assert next(events).id == start.event_id
        assert events.text_so_far(start.event_id) == ""
    asked = [request.param("event_deltas") for request in fake_ark.requests_to("stream")]
    assert asked == ["agent.message"] * 2


def test_notices_come_only_on_request(session, remote, fake_ark):
    fake_ark.clock.call_later(20, lambda: remote.drop_streams("drain"))
    with session.stream_events(timeout=25) as events:
        kinds = [notice.kind for notice in drain(events.with_notices())]
    assert kinds == ["caught_up", "heartbeat", "reconnecting", "reconnected", "caught_up"]


def test_first_connecting_gives_up_with_the_plain_error(session, fake_ark):
    fake_ark.fail(503, on="stream", times=None)
    with pytest.raises(ServerError), session.stream_events():
        pass
    assert len(times(fake_ark, "stream")) == 3


def test_a_404_on_reconnecting_carries_a_checkpoint_that_resumes(session, remote, fake_ark):
    with session.stream_events() as events:
        remote.say("a")
        next(events)
        remote.drop_streams()
        remote.say("b")
        fake_ark.fail(404, on="stream")
        with pytest.raises(StreamLostError) as caught:
            next(events)
    assert isinstance(caught.value.__cause__, NotFoundError)
    with session.stream_events(start=caught.value.checkpoint, timeout=100) as events:
        assert texts(drain(events)) == ["b"]


def test_backoff_is_capped_and_resets_only_after_a_connection_has_lasted(session, remote, fake_ark):
    with session.stream_events(timeout=400) as events:
        for second in range(200):
            fake_ark.clock.call_later(second, remote.drop_streams)
        fake_ark.clock.call_later(300, remote.drop_streams)
        drain(events)
    *flapping, last = times(fake_ark, "stream")
    assert 15 < len(flapping) < 40
    assert 300 < last <= 300.25
