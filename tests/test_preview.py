import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from relay_addon.preview import preview

TASK = {"type": "message", "role": "user", "content": "Écris un analyseur"}
PATCH = "*** Begin Patch\n*** Add File: a.py\n+x\n*** End Patch"
RECORDS = [
    ("session_meta", {"id": "1", "cwd": "/p"}),
    ("response_item", TASK),
    ("event_msg", {"type": "user_message", "message": TASK["content"]}),
    ("response_item", {"type": "custom_tool_call", "name": "apply_patch", "input": PATCH}),
    ("event_msg", {"type": "patch_apply_end", "success": True, "changes": {"/p/a.py": {}}}),
    ("response_item", {"type": "custom_tool_call_output", "output": "Exit code: 0\nOutput:\n"}),
    ("compacted", {"message": "", "replacement_history": [TASK, {"type": "compaction"}]}),
    ("response_item", {**TASK, "content": "继续"}),
    ("event_msg", {"type": "user_message", "message": "继续"}),
    ("response_item", {"type": "message", "role": "assistant", "content": "Done"}),
]
ROLLOUT = "".join(
    json.dumps({"type": kind, "payload": payload}, ensure_ascii=False) + "\n"
    for kind, payload in RECORDS
)


def requests(path, data):
    path.write_bytes(data)
    return [request.text for request in ElementTree.fromstring(preview(path)).iter("request")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_rollout_is_read_across_its_compaction(tmp_path, encoding, newline):
    path = tmp_path / "any name"
    data = ROLLOUT.replace("\n", newline).encode(encoding)
    assert requests(path, data) == [TASK["content"], "继续"]
    assert "- a.py" in preview(path)


def test_a_rollout_may_end_at_any_byte(tmp_path):
    data = ROLLOUT.encode()
    for end in range(data.index(b'{"type": "compacted"'), len(data)):
        assert requests(tmp_path / "r.jsonl", data[:end])[0] == TASK["content"]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "body",
    [
        {"input": [TASK]},
        {"input": TASK["content"]},
        {"type": "response.create", "input": [TASK]},
        {"messages": [TASK]},
    ],
)
def test_a_request_body(tmp_path, body, indent):
    data = json.dumps(body, indent=indent).encode()
    assert requests(tmp_path / "b.json", data) == [TASK["content"]]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        pytest.param(b" \n", "empty", id="empty"),
        pytest.param(b"\x89PNG\r\n", "not UTF-8 text", id="binary"),
        pytest.param(b"Hello", "JSON is not valid", id="prose"),
        pytest.param(b'{"input": [', "JSON is not valid", id="cut"),
        pytest.param(b'{"input": 3}', 'no list of "input"', id="other"),
        pytest.param(b"[" * 200_000, "nested too deeply", id="deep"),
    ],
)
def test_any_other_file_is_named_with_the_cause(tmp_path, data, cause):
    with pytest.raises(ValueError, match=f"odd.json: .*{cause}"):
        requests(tmp_path / "odd.json", data)


def test_a_damaged_line_is_skipped_and_named(tmp_path):
    path = tmp_path / "r.jsonl"
    data = ROLLOUT.replace('{"type": "compacted"', '{"type": "resp\n{"type": "compacted"').encode()
    assert requests(path, data) == [TASK["content"], "继续"]
    assert "Damaged lines skipped: 1, from line 7." in preview(path)


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(ValueError, match="gone: No such file"):
        preview(tmp_path / "gone")
    with pytest.raises(ValueError, match=tmp_path.name):
        preview(tmp_path)


def test_preview_needs_neither_the_proxy_nor_the_store():
    code = "import sys, relay_addon.preview; print({'mitmproxy', 'peewee'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_recall_benchmark_counts_a_fact_that_the_block_lacks(tmp_path):
    (tmp_path / "r.jsonl").write_text(ROLLOUT.replace("/p/a.py", "/p/b.py"), encoding="utf-8")
    script = Path(__file__).parents[1] / "scripts" / "recall.py"
    report = " ".join(
        subprocess.check_output([sys.executable, script, tmp_path], text=True).split()
    )
    assert "latest request 2 of 2" in report
    assert "changed files 0 of 1" in report
    assert "open steps 0 of 0 not measured" in report
