from typing import Any

from django.db import migrations

from agentstate.accounts import scope
from agentstate.conversations import library, search
from agentstate.conversations.migrations import _marked_scripts
from agentstate.core import terms

REPLACE = """
UPDATE conversations_passage SET terms = array_to_tsvector(string_to_array(%s, ' '))
WHERE checkpoint_id = %s
"""


def index_again(apps: Any, editor: Any) -> None:
    conversations = apps.get_model("conversations", "Conversation").objects
    with scope.everywhere():
        terms.search_for(terms.EVERYTHING)
        for checkpoint, conversation, owner, message in _marked_scripts.messages(apps):
            if found := search.terms_of(message, conversation, owner):
                editor.execute(REPLACE, [found, checkpoint])
        affected = conversations.filter(title__regex=_marked_scripts.AFFECTED)
        for pk, title in affected.values_list("pk", "title"):
            conversations.filter(pk=pk, title=title).update(**library.titled(title))


class Migration(migrations.Migration):
    dependencies = [("conversations", "0005_titles_and_import_notes")]

    operations = [migrations.RunPython(index_again, migrations.RunPython.noop, elidable=True)]
