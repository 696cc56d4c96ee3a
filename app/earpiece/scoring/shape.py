"""Reduces a reply to its shape, with one character for each phrase.

That character is the phrase's role from `phrases.py`, or one of `.?,:` for punctuation, `L` for an
option's letter, `W` for a possible answer's words, and `w` for any other word. `^` is the start. So
"It is not an owl, so B." is `^=nW,sL.`, and the same reply in Spanish has much the same shape.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise

from earpiece.scoring import phrases
from earpiece.scoring.words import Word, split_words

Phrase = tuple[str, ...]


def _keys(text: str) -> Phrase:
    return tuple(word.key for word in split_words(text))


_PUNCTUATION = {
    **dict.fromkeys(".!;\n", "."),
    **dict.fromkeys(",()", ","),
    **dict.fromkeys(":-", ":"),
    "?": "?",
}
_LEXICON = {_keys(text): role for text, role in phrases.ROLES.items()}
_ORDINALS = ("first", "second", "third", "fourth", "fifth")
# Capitals that are also words, as in "A fox" and "E quindi". They are letters before these roles.
_ALSO_WORDS, _AFTER_A_LETTER = "AEIOUY", "=o&bsnxrdhi"
_AFTER_A_LETTER_TOO = (
    "to",
    "for",
    "with",
    "here",
    "does",
    "has",
    "in",
    "of",
    "the",
    "best",
    "sounds",
)
_NAMED_BY_LETTER = ("speaker", "person", "channel", "vitamin", "plan", "key", "note", "clip")
# These are answers only where they stand alone: "No", but not "no audio".
_SMALL_WORDS = {phrase for phrase, role in _LEXICON.items() if role in "pnrx=f"}
_SMALL_WORDS |= {_keys(word) for words in phrases.SYNONYMS.values() for word in words[2:]}
_SUBJECTS = ("it", "there", "he", "she", "they", "the", "i")
_MUSICAL = ("major", "minor", "sharp", "flat")


def shape_of(
    words: list[Word], answers: Mapping[Phrase, str], letters: str = ""
) -> tuple[str, dict[int, str]]:
    """Returns the shape, and by their places in it the names of the answers that it mentions.

    `answers` gives each phrase's name. For multiple choice, the names are `letters`.
    """
    roles = _merged(_Lexer(words, answers, letters).roles())
    shape = "".join(role for role, _ in roles).rstrip(".,:") + "."
    return shape, {at: name for at, (role, name) in enumerate(roles) if role in "LW"}


def phrase_of(text: str) -> Phrase:
    """The words by which a possible answer is found, without the stop that may end it."""
    keys = [key for key in _keys(text) if key != "\n"]
    while keys and keys[-1] in ".!?":
        keys.pop()
    return tuple(keys)


def spellings(phrase: Phrase) -> Iterator[Phrase]:
    """The other ways to write an answer: with no article, with no commas, or translated."""
    if len(phrase) > 1 and phrase[0] in phrases.ARTICLES and phrase[1] not in _MUSICAL:
        yield phrase[1:]
    if "," in phrase:
        yield tuple(key for key in phrase if key != ",")
    yield from map(phrase_of, phrases.SYNONYMS.get(" ".join(phrase), ()))


class _Lexer:
    """Gives each phrase of a reply its role. The longest phrase wins, and an answer wins a tie."""

    def __init__(self, words: list[Word], answers: Mapping[Phrase, str], letters: str) -> None:
        self._words, self._keys = words, tuple(word.key for word in words)
        self._answers, self._letters = dict(answers), frozenset(letters)
        for letter, ordinal in zip(letters, _ORDINALS, strict=False):
            self._answers |= {(ordinal, noun): letter for noun in ("option", "choice")}
        self._lengths = _lengths_by_first_word(self._answers)

    def roles(self) -> Iterator[tuple[str, str]]:
        """Yields each role, with the name of the answer where it is one."""
        at, last = 0, "."
        while at < len(self._keys):
            role, length = self._role(at)
            name, name_length = self._answer(at, last)
            if name_length >= length and not (name_length == 1 and self._letter(at, last)):
                role, length = "W", name_length
            elif length == 1 and (name := self._letter(at, last)):
                role = "L"
            at += length
            if role == "L" and self._key(at) == ")" and self._role(at + 1)[0] in "=nxrod&":
                at += 1  # the bracket in "(B) is right" ends no clause
            if role != phrases.FILLER:
                last = role
                yield role, name
            if role == "W" and self._key(at - 1) == "no" and self._key(at) in _SUBJECTS:
                yield ",", ""

    def _key(self, at: int) -> str:
        return self._keys[at] if 0 <= at < len(self._keys) else "\n"

    def _role(self, at: int) -> tuple[str, int]:
        key = self._key(at)
        if key == "(" and self._key(at + 2) == ")" and self._key(at + 1).upper() in self._letters:
            return phrases.OPTION, 1
        if key in phrases.VERBS_OF_OPINION and self._has_other_subject(at):
            return phrases.REPORTED, 1
        for length in _LENGTHS.get(key, ()):
            phrase = self._keys[at : at + length]
            # With the options Left and Right, "is right" names one.
            if phrase in _LEXICON and (len(phrase) == 1 or phrase[1:] not in self._answers):
                return _LEXICON[phrase], len(phrase)
        return _PUNCTUATION.get(key, "w"), 1

    def _has_other_subject(self, verb: int) -> bool:
        if self._key(verb - 1) not in phrases.MODALS:
            return False
        before = [self._key(verb - back) for back in (2, 3)]
        return (
            before[0].isalnum() and before[0] not in ("and", "so") and not {"i", "we"} & {*before}
        )

    def _answer(self, at: int, last: str) -> tuple[str, int]:
        for length in self._lengths.get(self._keys[at], ()):
            phrase = self._keys[at : at + length]
            if (name := self._answers.get(phrase)) is None:
                continue
            if phrase not in _SMALL_WORDS or self._stands_alone(at + length, last):
                return name, len(phrase)
        return "", 0

    def _stands_alone(self, end: int, last: str) -> bool:
        if last not in ".,:?=o&Lcsuanl":
            return False
        return self._key(end) in _SUBJECTS or self._role(end)[0] in ".,:?ob"

    def _letter(self, at: int, last: str) -> str:
        """The option that this word labels, if it is a label."""
        written = self._words[at].written
        letter = phrases.FOREIGN_LETTERS.get(self._keys[at], written.upper())
        if letter not in self._letters:
            return ""
        following, (role, _) = self._key(at + 1), self._role(at + 1)
        if following in _MUSICAL or self._key(at - 1) in _NAMED_BY_LETTER:
            return ""
        if written != letter:  # a small letter, or another script's
            ends = following != "(" and role in ".,:?bo"
            is_label = following == ")" or (ends and last in ".:=aclnou")
        elif (
            letter in _ALSO_WORDS
            and last not in (phrases.OPTION, phrases.CHOOSE)
            and following[0].isalnum()
        ):
            is_label = letter != "I" and (
                role in _AFTER_A_LETTER or following in _AFTER_A_LETTER_TOO or following[0] > "ӿ"
            )
        else:
            is_label = True
        return letter if is_label else ""


def _lengths_by_first_word(listed: Iterable[Phrase]) -> dict[str, list[int]]:
    lengths = defaultdict[str, set[int]](set)
    for phrase in filter(None, listed):
        lengths[phrase[0]].add(len(phrase))
    return {key: sorted(found, reverse=True) for key, found in lengths.items()}


_LENGTHS = _lengths_by_first_word(_LEXICON)


def is_known_language(words: list[Word]) -> bool:
    """Does the reply have a phrase that we know? Many languages share "a", "to" and "la"."""
    keys = (word.key for word in words if (word.key,) in _LEXICON)
    return any(len(key) > 2 or key in ("i", "it", "is", "my") or not key.isascii() for key in keys)


def _merged(roles: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """Makes one mention of "B. A fox" and of "a fox (B)", and one mark of a run of marks."""
    merged: list[tuple[str, str]] = [("^", "")]
    for (role, name), (following, _) in pairwise([*roles, (".", "")]):
        last = merged[-1][0]
        if role == phrases.OPTION or (role in ".," and last in "^.,:?" and last + role != ",."):
            continue
        if role in ".:" and last == ",":
            merged.pop()
        same = [("L", name), ("W", name)]
        repeats = last in ".,:" and merged[-2] in same and merged[-2][0] != role
        if role in "LW" and repeats and following in ".,:?obs":
            del merged[-1]
        if role in "LW" and merged[-1] in same:
            merged[-1] = ("L" if "L" in (role, merged[-1][0]) else "W", name)
        else:
            merged.append((role, name))
    return merged
