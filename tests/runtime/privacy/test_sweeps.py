"""A row or a file that fails holds up no other."""

import gzip

import pytest
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage

from agentstate.approvals import lifecycle
from agentstate.conversations import storage
from agentstate.runtime.privacy import retention


def failing_for(function, is_bad):
    def guarded(first, *args, **kwargs):
        if is_bad(first):
            raise PermissionError("No.")
        return function(first, *args, **kwargs)

    return guarded


def test_a_file_that_cannot_be_deleted_keeps_no_other(team, monkeypatch):
    folder = team.organisation.pk
    paths = [
        default_storage.save(f"{folder}/{name}", ContentFile(b"x"))
        for name in ("a/stuck", "a/other", "b")
    ]
    monkeypatch.setattr(
        default_storage, "delete", failing_for(default_storage.delete, paths[0].__eq__)
    )
    for path in (f"{folder}/a/", paths[2]):
        storage.discard(folder, path)
    storage.remove_discarded()
    assert [*map(default_storage.exists, paths)] == [True, False, False]


def test_chats_that_cannot_be_deleted_fill_no_batch(user, travel, monkeypatch):
    stuck, _ = user.chat(ephemeral=True), user.chat(ephemeral=True)
    monkeypatch.setattr(retention, "BATCH", 1)
    monkeypatch.setattr(
        retention, "remove", failing_for(retention.remove, lambda chat: str(chat.pk) == stuck.id)
    )
    travel(days=2)
    for _ in range(2):
        retention.enforce(user.team.organisation.pk)
    assert [chat.id for chat in user.chats()] == [stuck.id]


def test_a_deadline_that_fails_delays_no_other(user, travel, monkeypatch):
    stuck, other = user.file(deadline_seconds=1), user.file(deadline_seconds=2)
    monkeypatch.setattr(
        lifecycle,
        "close",
        failing_for(lifecycle.close, lambda conversation: str(conversation.pk) == stuck["id"]),
    )
    travel(seconds=5)
    lifecycle.enforce_deadlines()
    assert user.get(f"approvals/{other['id']}/")["status"] == "expired"


@pytest.mark.parametrize("which", [".gz", ""])
def test_rows_stay_unless_their_cold_file_comes_back_whole(admin, chat, travel, monkeypatch, which):
    """The store undoes the compression of files with this ending."""
    opening = default_storage.open

    def as_served(name):
        return (
            ContentFile(gzip.decompress(opening(name).read()))
            if name.endswith(which)
            else opening(name)
        )

    monkeypatch.setattr(default_storage, "open", as_served)
    chat.say("Hello")
    admin.put("organisation/retention/", cold_after_seconds=86_400)
    travel(days=2)
    retention.enforce(admin.team.organisation.pk)
    assert chat.person.all("conversations/")[0]["cold"] == bool(which)
    assert chat.contents() == ["Hello", "You said: Hello"]
