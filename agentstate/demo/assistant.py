"""An assistant that shows memory at work: a language to answer in, a home, and anything else."""

import re

from agentstate import Agent, Call, Turn
from agentstate.demo.rules import say, unless_a_model_is_set

PHRASES = {
    "english": ("Noted.", "You live in {}.", "I do not know that yet.", "I remember: “{}”"),
    "spanish": ("Anotado.", "Vives en {}.", "Todavía no lo sé.", "Recuerdo: «{}»"),
    "german": (
        "Notiert.",
        "Du wohnst in {}.",
        "Das weiß ich noch nicht.",
        "Ich erinnere mich: „{}“",
    ),
    "french": (
        "C'est noté.",
        "Tu habites à {}.",
        "Je ne le sais pas encore.",
        "Je me souviens : « {} »",
    ),
}
HOME = "The user lives in {}."


def follow_rules(turn: Turn) -> list[Call] | str:
    last = turn.last
    if last.role == "user" and (calls := _things_to_keep(last.content or "")):
        return calls
    known = turn.recalled
    language = str(turn.memory.preference("language", "English")).casefold()
    noted, home, unknown, quote = PHRASES.get(language, PHRASES["english"])
    if last.role == "tool":
        return say(turn, noted if last.outcome == "succeeded" else f"> {last.content}")
    if re.search("where|live|dónde|vivo|weather", last.content or "", re.IGNORECASE):
        city = next((one.text for one in known if one.key == "home_city"), None)
        name = city and city.removeprefix(HOME[:-3]).rstrip(".")
        return say(turn, home.format(name) if name else unknown)
    best = next((one for one in known if one.kind not in {"preference", "answered"}), None)
    return say(turn, quote.format(best.text) if best else unknown)


def _things_to_keep(text: str) -> list[Call]:
    calls = []
    if found := re.search(
        rf"(?:answer|reply|speak)\w* (?:me )?in ({'|'.join(PHRASES)})", text, re.I
    ):
        calls.append(Call("remember", {"kind": "preference", "key": "language", "text": found[1]}))
    if found := re.search(
        r"\bI (?:have )?(?:moved (?:from .+? )?to|live in) ([A-Z][\w -]*?)\b(?= [a-z]|[.,!]|$)",
        text,
    ):
        calls.append(Call("remember", {"key": "home_city", "text": HOME.format(found[1])}))
    elif found := re.search(r"\bremember (?:that )?(.+)", text, re.IGNORECASE):
        calls.append(Call("remember", {"text": found[1]}))
    return calls


assistant = Agent(
    "assistant",
    description="Remembers what you tell it, from one chat to the next.",
    examples=["Please answer in Spanish", "I moved from Bern to Zurich", "Where do I live?"],
    instructions="You are a personal assistant. Remember what the user tells you about themselves.",
    **unless_a_model_is_set(follow_rules),
)
