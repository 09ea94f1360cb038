import pytest
from hypothesis import given
from hypothesis import strategies as st

from ark_tasks._io.sse import Framer

TEXT = st.text(
    st.characters(codec="utf-8", exclude_characters="\r\n") | st.just("\u2028"), min_size=1
)
FRAME = st.tuples(
    st.lists(TEXT, min_size=1, max_size=3), st.sampled_from(["", "id: 1", "event: message", ": hi"])
)


def read(chunks):
    framer, frames, comments = Framer(), [], []
    for chunk in chunks:
        more = framer.feed(chunk)
        frames += more[0]
        comments += more[1]
    return frames, comments


@given(st.lists(FRAME, max_size=5), st.sampled_from(["\n", "\r\n", "\r"]), st.booleans(), st.data())
def test_any_chunking_gives_the_same_frames(frames, newline, bom, data):
    lines = [": ready", ""]
    for (first, *rest), inside in frames:
        lines += [f"data: {first}", *filter(None, [inside]), *(f"data: {x}" for x in rest), "", ""]
    raw = ("\ufeff" * bom + newline.join([*lines, "data: unfinished", ""])).encode()
    cuts = sorted(data.draw(st.sets(st.integers(0, len(raw)))))
    expected = (
        ["\n".join(parts).encode() for parts, _ in frames],
        [b" ready"] + [b" hi" for _, inside in frames if inside == ": hi"],
    )
    assert read(raw[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)) == expected
    assert read(raw[at : at + 1] for at in range(len(raw))) == expected


@pytest.mark.parametrize("piece", [b"x" * 65536, b"data: " + b"x" * 65529 + b"\n"])
def test_a_frame_that_never_ends_is_refused_at_the_limit(piece):
    framer = Framer()
    assert framer.feed(b"data: 1\n\ndata: ")[0] == [b"1"]
    for _ in range(1023):
        framer.feed(piece)
    assert not framer.overflowed
    framer.feed(piece * 2)
    assert framer.overflowed
    assert framer.feed(b"\n\ndata: 2\n\n") == ([], [])
