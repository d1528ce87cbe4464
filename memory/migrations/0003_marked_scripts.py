from typing import Any

from django.db import migrations

from agentstate.accounts import scope
from agentstate.conversations.migrations import _marked_scripts
from agentstate.memory.snippets import packed_codes, speaker_of


def index_again(apps: Any, editor: Any) -> None:
    snippets = apps.get_model("memory", "Snippet").objects
    memories = apps.get_model("memory", "Memory").objects

    def replace(pieces: Any, text: str, also: str = "", **speaker: str) -> None:
        for pk, start, end in pieces.values_list("pk", "start", "end"):
            codes = packed_codes(f"{text[start:end]} {also}", **speaker)
            snippets.filter(pk=pk).update(terms=codes)

    with scope.everywhere():
        for checkpoint, conversation, _, message in _marked_scripts.messages(apps):
            pieces = snippets.filter(conversation=conversation, checkpoint_id=checkpoint)
            replace(pieces, message.content or "", speaker=speaker_of(message))
        affected = memories.filter(text__regex=_marked_scripts.AFFECTED)
        for memory in affected | memories.filter(key__regex=_marked_scripts.AFFECTED):
            replace(memory.snippets, memory.text, "" if memory.kind == "item" else memory.key)


class Migration(migrations.Migration):
    dependencies = [("memory", "0002_withdrawal"), ("conversations", "0006_marked_scripts")]

    operations = [migrations.RunPython(index_again, migrations.RunPython.noop, elidable=True)]
