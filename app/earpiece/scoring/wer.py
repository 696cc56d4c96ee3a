"""Word errors between a reference and a transcript, after one stated normaliser."""

import re
import unicodedata
from collections.abc import Sequence

from earpiece.scoring.markup import spoken_text
from earpiece.wire.scripts import UNSPACED

# In a script without spaces, each character counts as a word.
_LETTER = f"[^ '.,{UNSPACED}]"
_WORD = re.compile(rf"[{UNSPACED}]|{_LETTER}+(?:(?:'|(?<=\d)[.,](?=\d)){_LETTER}+)*")
_APOSTROPHES = re.compile("[\u2018\u2019\u02bc\u00b4\u2032`]")
_VARIATION_SELECTORS = re.compile("[\ufe00-\ufe0f\U000e0100-\U000e01ef]")


def normalise(text: str) -> str:
    """The text's words, with one space between them.

    Unicode forms (NFKC) and letter case are folded. Punctuation and symbols separate words, but
    for an apostrophe inside a word and a point or comma between digits. Accents stay, and numbers
    are not spelled out.
    """
    text = _VARIATION_SELECTORS.sub("", _APOSTROPHES.sub("'", text))
    # Folding can undo a composed form, and turns the Turkish capital I into "i" and a dot.
    text = unicodedata.normalize("NFKC", text).casefold().replace("i\u0307", "i")
    text = text.translate({ord(character): _replacement(character) for character in set(text)})
    return " ".join(_WORD.findall(unicodedata.normalize("NFKC", text)))


def _replacement(character: str) -> str:
    category = unicodedata.category(character)
    if category[0] in "LMN" or character in "'.,":
        return character
    invisible = category == "Cf" and character != "\u200b"  # a zero-width space is a space
    return "" if invisible else " "


def word_errors(reference: str, hypothesis: str) -> tuple[int, int]:
    """The substitutions, deletions and insertions together, and the reference's length in words."""
    expected, heard = (normalise(spoken_text(text)).split() for text in (reference, hypothesis))
    return edit_distance(expected, heard), len(expected)


def edit_distance(expected: Sequence[str], heard: Sequence[str], guess: int = 64) -> int:
    """Exact, whatever the `guess`. A guess just above the result makes long texts quicker."""
    from rapidfuzz import process  # most gateways never see a reference
    from rapidfuzz.distance import Levenshtein

    # Unlike a direct call, `cpdist` releases the GIL.
    found = process.cpdist([expected], [heard], scorer=Levenshtein.distance, score_hint=guess)
    return int(found[0])
