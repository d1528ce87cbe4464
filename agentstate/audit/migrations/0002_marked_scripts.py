from typing import Any

from django.db import migrations

from agentstate.accounts import scope
from agentstate.core import terms

# The scripts whose marks were split wrongly. Today's code splits them again, since an index is of
# use only if it agrees with that code.
AFFECTED = "[\u00ad\u0483-\u1dff\u200c\u200d\ua800-\uabff\ufb1d-\ufdff\ufe70-\ufefc]"
# Terms with a colon name the event's people, and stay.
REPLACE = """
UPDATE audit_searchentry SET terms = array_to_tsvector(
    %s::text[] || ARRAY(SELECT lexeme FROM unnest(terms) WHERE strpos(lexeme, ':') > 0)
) WHERE event_id = %s
"""


def index_again(apps: Any, editor: Any) -> None:
    contents = apps.get_model("audit", "Content").objects
    with scope.everywhere():
        terms.search_for(terms.EVERYTHING)
        for pk in contents.filter(body__regex=AFFECTED).values_list("pk", flat=True):
            texts = contents.values_list("event__action", "event__agent", "event__tool", "body")
            editor.execute(REPLACE, [terms.terms([*texts.get(pk=pk)]), pk])


class Migration(migrations.Migration):
    dependencies = [("audit", "0001_initial")]

    operations = [migrations.RunPython(index_again, migrations.RunPython.noop, elidable=True)]
