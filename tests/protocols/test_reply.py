import json

from hypothesis import given
from hypothesis import strategies as st

from relay_addon.protocols.reply import Events

KINDS = st.sampled_from(["response.output_text.delta", "response.completed", "error"])
TEXT = st.lists(st.sampled_from(["\ndata: {}", "\r", "\u2028"]) | st.text(), max_size=3).map(
    "".join
)
EVENTS = st.lists(st.fixed_dictionaries({"type": KINDS, "text": TEXT}), min_size=1, max_size=4)


def read(chunks, deltas):
    events = Events(deltas=deltas)
    return [
        json.loads(data) for chunk in (*filter(None, chunks), b"") for data in events.feed(chunk)
    ]


def every_cut(data):
    yield [data[n : n + 1] for n in range(len(data))]
    yield from ([data[:n], data[n:]] for n in range(len(data)))


def written(event):
    return json.dumps({"type": event["type"], "text": event["text"]}, ensure_ascii=False)


@given(
    EVENTS,
    st.sampled_from(["data: ", "data:", "event: any\ndata: ", ": ping\n\nid: 1\ndata: "]),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
    st.booleans(),
)
def test_a_stream_cut_at_any_byte_reads_the_same(events, field, newline, is_ended, deltas):
    stream = "\n\n".join(field + written(event) for event in events) + "\n\n" * is_ended
    expected = [event for event in events if deltas or not event["type"].endswith(".delta")]
    for chunks in every_cut(stream.replace("\n", newline).encode()):
        assert read(chunks, deltas) == expected


@given(EVENTS, st.sampled_from(["", " \n"]))
def test_a_document_cut_at_any_byte_reads_the_same(output, padding):
    data = padding + json.dumps({"output": output}, indent=1, ensure_ascii=False)
    for chunks in every_cut(data.encode()):
        assert read(chunks, deltas=False) == [{"output": output}]
