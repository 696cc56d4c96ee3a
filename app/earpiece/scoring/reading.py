"""Reads which of some possible answers a reply settles on, as a fair marker would.

A reply is first reduced to its shape, with one character for each phrase. That is the phrase's role
from `phrases.py`, or one of `.?,:` for punctuation, `L` for an option's letter, `W` for a possible
answer's words, and `w` for any other word. So "It is not an owl, so B." is `=nW,sL.`, and the rules
are the same in every language. No rule looks far from an answer, so the time is linear.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from earpiece.scoring import phrases
from earpiece.scoring.words import Word, split_words

Phrase = tuple[str, ...]

_MARKED = re.compile(
    r"<(?:final_)?answer>((?:[^<]|<(?!/?(?:final_)?answer>))*+)"
    r"|\\(?:boxed|fbox)\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+)\}",
    re.IGNORECASE,
)
_PUNCTUATION = {
    **dict.fromkeys(".!;\n", "."),
    **dict.fromkeys(",()", ","),
    **dict.fromkeys(":-", ":"),
    "?": "?",
}
_LEXICON = {tuple(w.key for w in split_words(text)): role for text, role in phrases.ROLES.items()}
_ORDINALS = ("first", "second", "third", "fourth", "fifth")
# Capitals that are also words, as in "A fox" and "E quindi". They are letters before these roles.
_ALSO_WORDS, _AFTER_A_LETTER = "AEIOUY", "=o&bsnxrdhi"
_AFTER_A_LETTER_TOO = ("for", "with", "here", "does", "has", "in", "of", "the", "best", "sounds")
_NAMED_BY_LETTER = ("speaker", "person", "channel", "vitamin", "plan", "key", "note", "clip")
_SUBJECTS = ("it", "there", "he", "she", "they", "the", "i")
_MUSICAL = ("major", "minor", "sharp", "flat")

# Answers that stand together: "A or B", "A, B and C", "A. Or maybe B", "A, B." but not "not A, B."
_LIST = re.compile(
    r"(?<![np])[LW](?:,[LW]){1,25}(?=[.?])"
    r"|[LW](?:(?:,[LW]){0,25}[,.?]?o[h=]{0,4}[LW]|(?:,[LW]){1,25},?&[LW]|&[LW]|,&[LW](?=\.)|[LW])*"
)
_REACH = 40


def _before(pattern: str) -> re.Pattern[str]:
    return re.compile(f"(?:{pattern})$")


# The words that lead up to an answer. Those of "B is the answer" follow one.
CUE = r"(?<![LW])(?<![LW][=:])(?:[ar](?:w{0,8}|[,s]{1,3})d?[=:][,s=:h]{0,3}|c[=:]?)"
CORRECTION = r"(?:u|\.[px],)[,:.=upx]{0,6}"

_END = re.compile(r"=*[.,:?bs]")
_NEGATED = _before(r"n[w=hdcar]{0,8}|pw{0,5}|[\^.]x:")
_NEGATED_AFTER = re.compile(r"[=dwh]{0,2}n(?![w=hd]{0,8}[LW])")
_ASSERTED = _before(r"=|[ar]:|c")
_CALLED_WRONG = re.compile(r"[=:,dh]{0,2}x|[=dh]*[war]{1,2}=*x|\.x[.,]|[:?][pn][.,]|=n[ar]")
_STATED = _before(f"{CUE}o?")
_STATED_IF_ALONE = _before(rf"(?<![LW])(?<![LW][=:])[ar]\.?|{CORRECTION}")
_STATED_AFTER = re.compile(r"d?[=:,]{0,2}w?[rac]{1,2}[=w]{0,3}[.,:bs]")
_SUPPOSED = _before(r"i[^.?]*")
_ASKED = re.compile(r"[^.,:?bs]{0,8}\?")
_PLAINLY_SAID = _before(r"(?<![LWhd=])=+")
_GIVEN_UP = re.compile(r"[.,]u[p,.]*k")
_CONCLUDED = _before(r"s[,:]?d?=*")
_OFFERED = _before(r"h[h=]*")
_OFFERED_AFTER = re.compile(r"=*h[h=r]*[.,](?!s)")
_JUST_AFTER_ANOTHER = _before(r"[LW][.,:]")
_OTHERS_ARE_WRONG = re.compile(r"[^LW]*[xn][w=]{0,3}:")


class Mention(NamedTuple):
    """A place where a reply names one possible answer, or lists several."""

    names: frozenset[str]
    is_letter: bool
    before: str  # the shape on either side
    after: str

    @property
    def ends_clause(self) -> bool:
        return bool(_END.match(self.after))

    @property
    def is_called_wrong(self) -> bool:
        return bool(_CALLED_WRONG.match(self.after)) or self.before.endswith(phrases.NOT)

    @property
    def is_ruled_out(self) -> bool:
        """In "it is a fox not a bird", what is asserted stands."""
        if self.is_called_wrong or _NEGATED.search(self.before):
            return True
        return bool(_NEGATED_AFTER.match(self.after)) and not _ASSERTED.search(self.before)

    @property
    def is_stated(self) -> bool:
        """As in "the answer is B", "I choose B", "B is correct" and "wait, it is B"."""
        if _STATED.search(self.before):
            return not self.after.startswith(phrases.WOULD)
        if _STATED_IF_ALONE.search(self.before) and self.ends_clause:
            return not self.after.startswith(":")
        return bool(_STATED_AFTER.match(self.after))

    @property
    def is_offered(self) -> bool:
        """As in "it could also be B" and "B is possible too", or bare after another answer."""
        if self.ends_clause and _OFFERED.search(self.before):
            return not self.after.startswith(("s", ",s"))
        if _JUST_AFTER_ANOTHER.search(self.before) and self.after[0] == ".":
            return self.after[1:2] != "W"
        return bool(_OFFERED_AFTER.match(self.after))

    @property
    def heads_sentence(self) -> bool:
        return self.before[-1] in "^." and self.after[0] in (".:," if self.is_letter else ".:")

    @property
    def is_told(self) -> bool:
        """It is neither asked about nor supposed."""
        return not (self.is_conditional or _ASKED.match(self.after))

    @property
    def is_conditional(self) -> bool:
        return self.after.startswith(phrases.IF) or bool(_SUPPOSED.search(self.before))

    @property
    def is_plainly_said(self) -> bool:
        """As in "the sound is B", but not "it could be B" or "it is a fox, followed by an owl"."""
        is_last = self.ends_clause if self.is_letter else self.after[0] in ".b"
        return is_last and bool(_PLAINLY_SAID.search(self.before))


class Reading:
    """A reply's shape, and the places where it names a possible answer."""

    def __init__(self, words: list[Word], answers: Mapping[Phrase, str], letters: str = "") -> None:
        """`answers` gives each phrase's name. For multiple choice, the names are `letters`."""
        self.shape, names = _shape(_merged(_Lexer(words, answers, letters).roles()))
        self.mentions: list[Mention] = []
        for found in _LIST.finditer(self.shape):
            start, end = found.span()
            listed = frozenset(names[at] for at in range(start, end) if at in names)
            around = self.shape[max(start - _REACH, 0) : start], self.shape[end : end + _REACH]
            self.mentions.append(Mention(listed, "L" in found[0], *around))

    def settled(self) -> frozenset[str]:
        """The names that the reply settles on: one, or several if it hedges, or none."""
        standing = [one for one in self.mentions if not one.is_ruled_out]
        certain = [one for one in standing if one.is_told]
        if stated := [one for one in certain if one.is_stated]:
            return self._with_afterthoughts(stated[-1])
        if certain and self._leads(certain):
            return self._with_afterthoughts(certain[0])
        if concluded := [m for m in certain if m.ends_clause and _CONCLUDED.search(m.before)]:
            return self._with_afterthoughts(concluded[-1])
        if supposed := [one for one in standing if one.is_stated]:
            return _names([*supposed, *(one for one in standing if one.is_conditional)])
        if phrases.CANNOT_TELL in self.shape:
            return frozenset()
        said = [one for one in certain if one.is_plainly_said]
        if said and phrases.MAYBE not in self.shape:
            return _names(said[:-1]) | self._with_afterthoughts(said[-1])
        meant = [one for one in certain if not one.after.startswith(phrases.WOULD)]
        wrong = _names(one for one in self.mentions if one.is_called_wrong)
        return _names(meant or standing) - wrong

    def _leads(self, mentions: list[Mention]) -> bool:
        """A reply that goes through the options in turn also starts with one."""
        first, *others = mentions
        if first.before != "^" or not first.ends_clause:
            return False
        if (first.is_letter and "A" not in first.names) or _OTHERS_ARE_WRONG.match(first.after):
            return True
        return not _names(one for one in others if one.heads_sentence) - first.names

    def _with_afterthoughts(self, chosen: Mention) -> frozenset[str]:
        """What follows an answer may take it back, or offer another beside it."""
        if _GIVEN_UP.match(chosen.after):
            return frozenset()
        at = next(at for at, one in enumerate(self.mentions) if one is chosen)
        names = chosen.names
        for later in self.mentions[at + 1 :]:
            if later.is_called_wrong and later.is_told:
                names -= later.names
            elif not later.is_ruled_out and (later.is_offered or not names):
                names |= later.names
        return names


def _names(mentions: Iterable[Mention]) -> frozenset[str]:
    return frozenset(name for mention in mentions for name in mention.names)


def marked_answer(reply: str) -> str | None:
    """What the reply's last <answer> or \\boxed{} holds. "\\boxed{A} or \\boxed{B}" gives both."""
    answers: list[str] = []
    end = 0
    for found in _MARKED.finditer(reply):
        between = split_words(reply[end : found.start()].removeprefix("</answer>")[:80])
        roles = {_LEXICON.get((word.key,)) for word in between if word.key not in ",\n"}
        if not (roles and roles <= {phrases.OR, phrases.AND, phrases.MAYBE}):
            answers.clear()
        held, end = found[1] or found[2] or "", found.end()
        answers.append(inner[2] if (inner := _MARKED.search(held)) and inner[2] else held)
    return " or ".join(answers) if answers else None


def phrase_of(text: str) -> Phrase:
    """The words by which a possible answer is found, without the stop that may end it."""
    keys = [word.key for word in split_words(text) if word.key != "\n"]
    while keys and keys[-1] in ".!?":
        keys.pop()
    return tuple(keys)


def spellings(phrase: Phrase) -> Iterator[Phrase]:
    """The other ways to write an answer: with no article, with no commas, or translated."""
    if len(phrase) > 1 and phrase[0] in phrases.ARTICLES and phrase[1] not in _MUSICAL:
        yield phrase[1:]
    if "," in phrase:
        yield tuple(key for key in phrase if key != ",")
    if translations := phrases.TRANSLATIONS.get(" ".join(phrase)):
        yield from map(phrase_of, translations.split(","))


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
        for length in _LENGTHS.get(key, ()):
            phrase = self._keys[at : at + length]
            # With the options Left and Right, "is right" names one.
            if phrase in _LEXICON and (len(phrase) == 1 or phrase[1:] not in self._answers):
                return _LEXICON[phrase], len(phrase)
        return _PUNCTUATION.get(key, "w"), 1

    def _answer(self, at: int, last: str) -> tuple[str, int]:
        for length in self._lengths.get(self._keys[at], ()):
            phrase = self._keys[at : at + length]
            if (name := self._answers.get(phrase)) is None:
                continue
            if phrase not in _LEXICON or self._stands_alone(at + length, last):
                return name, len(phrase)
        return "", 0

    def _stands_alone(self, end: int, last: str) -> bool:
        """Tells the answer "No" from the word in "no audio"."""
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


def _shape(roles: list[tuple[str, str]]) -> tuple[str, dict[int, str]]:
    shape = "".join(role for role, _ in roles).rstrip(".,:") + "."
    return shape, {at: name for at, (role, name) in enumerate(roles) if role in "LW"}
