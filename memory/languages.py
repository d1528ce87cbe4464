"""Whether a text is plainly not English. Where it cannot tell, it says no.

A language identifier took 100 MiB in each process, and was no surer of a short sentence.
"""

import regex

LOOKED_AT = 1000  # Characters.

_WORD = regex.compile(r"(?<!\S)\p{P}?([\p{L}\p{M}]+)[,.;:!?]*(?!\S)")  # No id, address or code.
_LETTER, _NOT_LATIN = regex.compile(r"\p{L}"), regex.compile(r"[^\P{L}\p{Latin}]")
_ENGLISH = frozenset(
    regex.findall(
        r"\w+",
        """about and are at be but by can did does for from had has have how if is it my not of or
        our please she that the their there they this to what when where which who why with would
        you your""",
    )
)
# Common in Spanish, Portuguese, French, Italian, German or Dutch, and no English words.
_FOREIGN = frozenset(
    regex.findall(
        r"\w+",
        """al ao aux avec che com como das dans de del della dem der des di du een ein eine el em en
        es est et het ich ik il ist je la las le les los mein meine meu mi mis mit moi mon nicht
        niet nous não para pas por pour que qué se sono soy suis um uma un una und une van vous
        y yo""",
    )
)


def is_foreign(text: str) -> bool:
    text = text[:LOOKED_AT]
    if len(_NOT_LATIN.findall(text)) > max(3, len(_LETTER.findall(text)) / 3):
        return True
    words = [word.lower() for word in _WORD.findall(text)]
    english = sum(word in _ENGLISH for word in words)
    foreign = sum(word in _FOREIGN or not word.isascii() for word in words)
    return len(words) >= 4 and foreign >= len(words) / 6 and foreign > 3 * english
