"""How a reference is written: in which kind of script, and whether it shows itself as English."""

import re

from earpiece.records import Writing
from earpiece.scoring.error_rates import normalise, spoken_text
from earpiece.wire.languages import UNSPACED

_SAMPLE_CHARACTERS = 4000
_IS_UNSPACED = re.compile(f"[{UNSPACED}]").match

# Common English words that are rare in any other language.
_ENGLISH = frozenset(
    """the and you your that this these those with without have has having been being were would
    could should shall can cannot does did doing they them their there she his him our it its what
    when where which who why how not from about into onto after before because than then very just
    only some any each every much many other such here out up down off again never always please
    thank thanks hello yes said says say know think going get got make made take give see look like
    need went came tell good little people time today tomorrow yesterday something nothing through
    two three five seven eight nine eleven twelve thirteen fourteen fifteen sixteen seventeen
    eighteen nineteen twenty thirty forty fifty sixty seventy eighty ninety hundred thousand first
    percent dollars o'clock mister i'm i've i'll i'd it's that's he's she's there's what's let's
    we're we've we'll you're you've you'll they're they've don't doesn't didn't isn't aren't wasn't
    won't can't couldn't wouldn't haven't""".split()  # noqa: SIM905
)
# As common in English, but also words of German, Dutch, Polish and others.
_SHARED = frozenset(
    """a i an of to in is was are for on at as be by he we me my do so no or if but had her all one
    will over""".split()  # noqa: SIM905
)
# Common words of other languages that are written in plain ASCII, and are not English words.
_FOREIGN = frozenset(
    """und ist nicht ich wir sie das ein eine einen einem einer mit auf zu zum zur dem sich auch
    sind wird werden haben habe nach bei aus wie wo wer noch nur oder aber wenn dass sehr heute mein
    meine es ihr uns bitte danke guten kommen geht gibt kann nein
    het een ik niet zijn wij jij hij zij ze je dat dit voor naar ook maar heb heeft hebben wordt
    deze geen nog wel bij uit aan hoe waar mijn goed vandaag
    les une est et il ils nous vous dans avec sur qui que pas ce cette sont suis mais aux c'est
    j'ai bonjour merci oui
    una por para pero muy esta este estoy hay como cuando donde tengo tiene hola gracias sus
    uma com eu ele ela muito foi tem isso obrigado
    che sono gli della delle nel questo questa anche molto sei grazie
    och att jag inte det og ikke jeg som har til ett
    nie jest jak czy tak jsem jsou ei ovat olen mutta egy az nem hogy bir ve bu
    yang ini itu tidak saya dengan untuk dari ada akan kami ang ng mga ako kwa katika sana
    hai hain nahi aur kya""".split()  # noqa: SIM905
)
# These stand in names too, such as Los Angeles and da Vinci, so one alone shows nothing.
_IN_NAMES = frozenset(
    "de la le el los las del der den des du di da van von en un y e o na ya wa se al".split()  # noqa: SIM905
)


def writing_of(reference: str) -> Writing:
    """Short texts often show no language, as "red fox" does not. They are "ascii"."""
    text = normalise(spoken_text(reference[:_SAMPLE_CHARACTERS]))
    words = [word for word in text.split() if not word[0].isdigit()]
    if words and 2 * sum(1 for word in words if _IS_UNSPACED(word)) >= len(words):
        return "unspaced"
    foreign: float = sum(word in _FOREIGN or not word.isascii() for word in words)
    if len(particles := _IN_NAMES.intersection(words)) > 1:
        foreign += len(particles) / 2
    english: float = sum(word in _ENGLISH for word in words)
    if english:
        english += sum(word in _SHARED for word in words) / 2
    # An English title or loan word does not make a sentence English.
    if english and english >= max(1.5 * foreign, len(words) / 6):
        return "english"
    return "spaced" if foreign > english or not text.isascii() else "ascii"
