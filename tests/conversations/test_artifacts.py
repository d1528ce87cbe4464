import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from agentstate.conversations import artifacts
from tests.support.cluster import Cluster, eventually
from tests.support.provider import Says
from tests.support.seaweed import s3_server

PNG = b"\x89PNG\r\n\x1a\n\0"


def test_a_large_result_becomes_a_file_of_which_the_model_can_read_more(
    user, provider, monkeypatch
):
    def answer(request):
        provider.requests.append(request)
        last = request["messages"][-1]["content"]
        if "artifact id" in last:
            wanted = {"artifact_id": last.split("artifact id ")[1][:16], "offset": 88_000}
            return Says(calls=[("b", "read_artifact", wanted)])
        return Says(calls=[("a", "produce", {"kind": "long"})]) if last == "Go" else Says("Read.")

    monkeypatch.setattr(provider, "answer", answer)
    chat = user.chat("modelled")
    chat.say("Go")
    _, previewed, read = (request["messages"][-1]["content"] for request in provider.requests)
    assert ("line 1\n" in previewed, len(previewed) < 2500) == (True, True)
    assert read.endswith("line 8999\n\n[Characters 88000 to 88890 of 88890. That is all.]")
    offered = [[t["function"]["name"] for t in r["tools"]] for r in provider.requests]
    assert all("read_artifact" in names for names in offered)
    (file,) = chat.messages()[2]["artifacts"]
    assert len(user.download(f"{chat.path}artifacts/{file['id']}/")) == file["size"] == 88_890


def test_images_and_tables_show_inline(chat):
    chat.say([["produce", {"kind": "bytes"}], ["produce", {"kind": "file"}]])
    image = chat.messages()[2]["artifacts"][0]
    assert f'<img src="/chats/{chat.id}/artifacts/{image["id"]}/"' in chat.page()
    assert "<th>x</th> <th>y</th>" in chat.page()


@pytest.mark.parametrize(
    ("name", "content", "kind", "disposition"),
    [
        ("a.html", b"<script>x()</script>", "application/octet-stream", "attachment"),
        ("a.svg", b"<svg onload='x()'/>", "application/octet-stream", "attachment"),
        ("a.png", b"<script>x()</script>", "application/octet-stream", "attachment"),
        ('../"a".html', PNG, "image/png", "inline"),
    ],
)
def test_a_download_never_runs_as_our_origin(chat, user, name, content, kind, disposition):
    file = chat.upload(name, content)
    response = user.browser.get(f"/chats/{chat.id}/artifacts/{file['id']}/")
    assert (response.content, response["Content-Type"]) == (content, kind)
    assert response["Content-Disposition"].startswith(disposition)
    assert response["Content-Security-Policy"].startswith("sandbox")
    assert response["X-Content-Type-Options"] == "nosniff"


def test_a_file_of_another_conversation_can_be_neither_attached_nor_read(chat, user):
    key = user.chat().upload("a.txt", b"secret")["id"]
    refused = user.request("POST", f"{chat.path}messages/", {"content": "x", "artifacts": [key]})
    assert refused.json()["detail"] == f"This conversation has no file {key}."
    chat.say([["read_artifact", {"artifact_id": key}]])
    assert chat.results()[0][0] == "failed"


def test_the_composer_sends_files_once_and_refuses_one_too_large(chat, user, monkeypatch):
    def send(content, key):
        form = {"content": "", "key": key, "files": SimpleUploadedFile("notes.txt", content)}
        return user.browser.post(f"/chats/{chat.id}/send/", form)

    monkeypatch.setattr(artifacts, "MAX_SIZE", 2**20)
    assert "notes.txt is larger than 1 MiB" in send(bytes(2**20 + 1), "a").text
    assert [send(bytes(2**20), "b").status_code for _ in range(2)] == [302, 302]
    assert [len(message["artifacts"]) for message in chat.messages()] == [1]
    assert user.get(chat.path)["title"] == "notes.txt"


def test_a_failing_storage_does_not_turn_an_effect_into_a_failure(chat, monkeypatch):
    monkeypatch.setattr(artifacts, "write", lambda *args: open("/"))  # noqa: PTH123, SIM115
    chat.say([["produce", {"kind": "long"}]])
    ((outcome, content),) = chat.results()
    assert (outcome, "could not be stored" in content, "line 1\n" in content) == (
        "succeeded",
        True,
        True,
    )


@pytest.mark.slow
def test_files_imports_and_removal_work_on_s3(tmp_path, demo_data):
    with s3_server(tmp_path, "files") as (s3, environment):

        def stored():
            return [
                o["Key"]
                for o in s3.list_objects_v2(Bucket="files", Prefix="ours/").get("Contents", [])
            ]

        options = ["--agents", "tests.support.agents", "--workers", 1]
        environment |= {"AGENTSTATE_STORAGE": "s3://files/ours", "AGENTSTATE_EMBEDDINGS": "none"}
        with Cluster(tmp_path / "up", *options, copy_of=demo_data, **environment) as up:
            user = up.member("someone")
            user.wait_for(
                run := user.ask("scripted", '[["produce", {"kind": "bytes"}]]'), "completed"
            )
            path, (file,) = (
                f"conversations/{run['conversation']}/",
                user.messages(run)[2]["artifacts"],
            )
            assert user.get(f"{path}artifacts/{file['id']}/").content == PNG
            assert [key.rpartition("/")[2] for key in stored()] == [file["id"]]

            exported = user.get(f"{path}export/").content
            user.delete(path).raise_for_status()
            eventually(lambda: not stored())
            job = user.post("imports/", files={"file": ("mine.json", exported)}).json()
            eventually(lambda: user.read(f"imports/{job['id']}/")["added"] == 1)
            (back,) = user.all("conversations/")
            assert user.get(f"conversations/{back['id']}/artifacts/{file['id']}/").content == PNG
            on_disk = {found.name for found in (tmp_path / "up/data/files").rglob("*")}
            assert on_disk == {found.name for found in (demo_data / "files").rglob("*")}
