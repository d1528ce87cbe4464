"""An assistant that shows memory at work: a language to answer in, a home, and anything else."""

import re

from django.conf import settings

from agentstate import Agent, Call, Turn
from agentstate.demo.rules import escaped, said, say, unless_a_model_is_set

PHRASES = {
    "english": ("Noted.", "You live in {}.", "I do not know that yet.", "I remember: “{}”"),
    "spanish": ("Anotado.", "Vives en {}.", "Todavía no lo sé.", "Recuerdo: «{}»"),
    "german": ("Notiert.", "Du wohnst in {}.", "Das weiß ich nicht.", "Ich erinnere mich: „{}“"),
    "french": ("C'est noté.", "Tu habites à {}.", "Je ne sais pas.", "Je me souviens : « {} »"),
}
HOME = "The user lives in {}."
PLACE = r"(?-i:[A-Z][\w-]*(?: [A-Z][\w-]*)*)"


def follow_rules(turn: Turn) -> Call | str:
    language = str(turn.memory.preference("language", "English")).casefold()
    noted, home, unknown, quote = PHRASES.get(language, PHRASES["english"])
    cannot = (
        "With no model, I cannot correct or forget a fact. "
        f"You can do that under [Memory]({settings.AGENTSTATE_URL}/memory/)."
    )
    if (last := turn.last).role == "tool":
        is_added = "key" not in turn.messages[-2].calls[0].data
        done = f"{noted} {cannot}" if is_added else noted
        return say(turn, done if last.outcome == "succeeded" else f"> {last.content}")
    if found := said(turn, f"(?:answer|reply) in ({'|'.join(PHRASES)})"):
        return Call("remember", {"kind": "preference", "key": "language", "text": found[1]})
    if found := said(turn, f"I (?:moved (?:from {PLACE} )?to|live in) ({PLACE})"):
        return Call("remember", {"key": "home_city", "text": HOME.format(found[1])})
    if found := said(turn, r"remember that (.+?)"):
        return Call("remember", {"text": found[1]})
    if said(turn, r"(what|who|when|where|which|how|¿)\b.*"):
        known = [found for found in turn.recalled if found.kind not in {"preference", "answered"}]
        if said(turn, "where do I live|¿dónde vivo"):
            known = [found for found in known if found.key == "home_city"]
            if known and (city := re.fullmatch(r"The user lives in (.+)\.", known[0].text)):
                return say(turn, home.format(escaped(city[1])))
        return say(turn, quote.format(escaped(known[0].text)) if known else unknown)
    return say(turn, f"Say “Remember that…”, or ask me what I remember. {cannot}")


assistant = Agent(
    "assistant",
    description="Remembers what you tell it, from one chat to the next.",
    examples=["Please answer in Spanish", "I moved from Bern to Zurich", "Where do I live?"],
    instructions="You are a personal assistant. Remember what the user tells you about themselves.",
    **unless_a_model_is_set(follow_rules),
)
