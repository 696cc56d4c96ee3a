"""Reads which of some possible answers a reply settles on, as a fair marker would.

The rules are patterns of the reply's shape (see `shape.py`), so they hold in every language. No
rule looks far from an answer, so the time is linear.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from earpiece.scoring import phrases
from earpiece.scoring.shape import Phrase, is_known_language, shape_of
from earpiece.scoring.words import Word, split_words

_MARKED = re.compile(
    r"<(?:final_)?answer>((?:[^<]|<(?!/?(?:final_)?answer>))*+)"
    r"|\\(?:boxed|fbox)\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*+\})*+\})*+)\}",
    re.IGNORECASE,
)
# Answers that stand together: "A or B", "A, B and C", "A. Or maybe B", "A, B." but not "not A, B."
_LIST = re.compile(
    r"(?<![np])[LW](?:,[LW]){1,25}(?=[.?])"
    r"|[LW](?:(?:,[LW]){0,25}[,.?]?o[h=]{0,4}[LW]|(?:,[LW]){1,25},?&[LW]|&[LW]|,&[LW](?=\.)|[LW]"
    r"|(?<=L)wL(?=\.))*"  # an unknown word between two letters may well be "or"
)
_REACH = 40
_SOMETHING_ELSE = "?"  # the name of the other answer in "B or something else"


def _before(pattern: str) -> re.Pattern[str]:
    return re.compile(f"(?:{pattern})$")


# The words that lead up to an answer. Those of "B is the answer" follow one.
CUE = r"(?<![LW])(?<![LW][=:])(?:[ar](?:w{0,8}|[,s]{1,3})d?[=:][,s=:h]{0,3}|c[=:]?)"
CORRECTION = r"(?:u|\.[px],)[,:.=upx]{0,6}"

_END = re.compile(r"=*[.,:?bs]")  # of a clause

_NEGATED = _before(r"n[w=hdcar]{0,8}|pw{0,5}c?|[\^.]x:")  # "I do not hear B", "no B", "Wrong: B"
_NEGATED_AFTER = re.compile(r"[=dwh]{0,2}n(?![w=hd]{0,8}[LW])")  # "B does not fit"
_ASSERTED = _before(r"=|[ar]:|c")
# "B is wrong", "B, but that is wrong", "B? No.", "B is not the answer"
_CALLED_WRONG = re.compile(
    r"[=:,dh]{0,2}x|[=dh]*[war]{1,2}=*x|[.,s]{1,2}=*(?:x|n[ar])[.,]|[:?][pn][.,]|=n[ar]"
)

_STATED = _before(f"{CUE}o?")
_STATED_IF_ALONE = _before(rf"(?<![LW])(?<![LW][=:])[ar]\.?|{CORRECTION}|u[w,]{{1,6}},=+")
_STATED_IF_LETTER = _before(r"(?<!&)s(?:[w,]{0,6},)?=*")  # "but on listening again, it is B"
_STATED_AFTER = re.compile(r"(?:d[=:,]{0,2}w?[rac]{1,2}|[=:,]{0,2}w?[rac]{1,2}[=w]{0,3})[.,:bs]")
_IN_SIDE_CLAUSE = _before(r",b[^.,?]*")  # "…, although A is a popular answer"
_CONCLUDED = _before(r"s[,:]?d?=*")  # "so it is a fox"
_PLAINLY_SAID = _before(r"(?<![LWhd=])=+")

REPORTED = r"t[^.,?bs]*"  # "some would choose B"
_REPORTED = _before(REPORTED)
_REPORTED_AFTER = re.compile(r"=+w?t")  # "B is a common mistake"
_OPEN_ENDED = re.compile(r"o[ws]|p\.")  # "12 or more", "12 at least"

_SUPPOSED = _before(r"i[^.?]*")
_IN_CONDITION = _before(r"i[^.,?]*")
_COUNTERFACTUAL = _before(r"[ar]d=")  # "…the answer would be B"
_ASKED = re.compile(r"[^.,:?bs]{0,8}\?")
_GIVEN_UP = re.compile(r"[.,]u[p,.]*k")  # "B. Actually no, I cannot tell"
_CANNOT_TELL_AFTER = re.compile(r",[up,]*k")  # "No, I cannot tell"
_OFFERED = _before(r"h[h=]*")
_CONTRADICTS = _before(r"[LW][,.]?s,?=+")  # "B, but it is a cat"
_OFFERED_AFTER = re.compile(r"=*h[h=r]*[.,](?!s)")
_JUST_AFTER_ANOTHER = _before(r"[LW][.,:]")
_OTHERS_ARE_WRONG = re.compile(r"[^LW]*[xn][w=]{0,3}:")  # "Why the others are wrong:"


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
    def is_own_view(self) -> bool:
        """It is not what others think, nor the condition in "if it is B, it barks"."""
        if _REPORTED.search(self.before) or _REPORTED_AFTER.match(self.after):
            return False
        return self.after[0] == "." or not _IN_CONDITION.search(self.before)

    @property
    def is_stated(self) -> bool:
        """As in "the answer is B", "I choose B", "B is correct" and "wait, it is B"."""
        if _STATED.search(self.before):
            return not self.after.startswith(phrases.WOULD)
        if _STATED_IF_ALONE.search(self.before) and self.ends_clause:
            return not self.after.startswith(":")
        if self.is_letter and self.after[0] == "." and _STATED_IF_LETTER.search(self.before):
            return True
        return bool(_STATED_AFTER.match(self.after))

    @property
    def is_offered(self) -> bool:
        """As in "it could also be B" and "B is possible too", or bare after another answer."""
        if self.ends_clause and _OFFERED.search(self.before):
            return not self.after.startswith(("s", ",s"))
        if self.after[0] == "." and _CONTRADICTS.search(self.before):
            return True
        if _JUST_AFTER_ANOTHER.search(self.before) and self.after[0] == ".":
            return self.after[1:2] != "W"
        return bool(_OFFERED_AFTER.match(self.after))

    @property
    def may_be_negated(self) -> bool:
        """In a language that we do not know, any word beside a letter could be "not"."""
        return self.is_letter and "w" in (self.before[-1], self.after[0])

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
        self.shape, names = shape_of(words, answers, letters)
        self._has_no_audio = bool(phrases.NO_AUDIO.search(" ".join(word.key for word in words)))
        self._is_known_language = phrases.IS in self.shape or is_known_language(words)
        self.mentions: list[Mention] = []
        for found in _LIST.finditer(self.shape):
            start, end = found.span()
            listed = frozenset(names[at] for at in range(start, end) if at in names)
            if _OPEN_ENDED.match(self.shape, end):
                listed |= {_SOMETHING_ELSE}
            around = self.shape[max(start - _REACH, 0) : start], self.shape[end : end + _REACH]
            self.mentions.append(Mention(listed, "L" in found[0], *around))

    def settled(self) -> frozenset[str]:
        """The names that the reply settles on: one, or several if it hedges, or none."""
        standing = [one for one in self.mentions if one.is_own_view and not one.is_ruled_out]
        certain = [one for one in standing if one.is_told]
        if stated := [one for one in certain if one.is_stated]:
            in_main_clause = [one for one in stated if not _IN_SIDE_CLAUSE.search(one.before)]
            return self._with_afterthoughts((in_main_clause or stated)[-1])
        if self._has_no_audio:
            return frozenset()
        if certain and self._leads(certain):
            return self._with_afterthoughts(certain[0])
        if concluded := [m for m in certain if m.ends_clause and _CONCLUDED.search(m.before)]:
            return self._with_afterthoughts(concluded[-1])
        return self._implied(standing, certain)

    def _implied(self, standing: list[Mention], certain: list[Mention]) -> frozenset[str]:
        """For a reply that neither states an answer, nor opens or concludes with one."""
        said = [one for one in certain if one.is_plainly_said]
        supposed = [m for m in standing if m.is_stated and not _COUNTERFACTUAL.search(m.before)]
        if supposed and not said:  # "If you listen closely, the answer is B"
            return _names([*supposed, *(one for one in self.mentions if one.is_conditional)])
        if phrases.CANNOT_TELL in self.shape:
            return frozenset()
        if said and phrases.MAYBE not in self.shape:
            return _names(said[:-1]) | self._with_afterthoughts(said[-1])
        meant = [one for one in certain if not one.after.startswith(phrases.WOULD)]
        if not self._is_known_language and any(one.may_be_negated for one in meant):
            return frozenset()
        return _names(meant) - _names(one for one in self.mentions if one.is_called_wrong)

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
        is_apology = not chosen.is_letter and _CANNOT_TELL_AFTER.match(chosen.after)
        if is_apology or _GIVEN_UP.match(chosen.after):
            return frozenset()
        at = next(at for at, one in enumerate(self.mentions) if one is chosen)
        names = set(chosen.names)
        for later in self.mentions[at + 1 :]:
            if later.is_called_wrong and later.is_told:
                names -= later.names
            elif later.is_own_view and not later.is_ruled_out and (later.is_offered or not names):
                names |= later.names
        return frozenset(names)


def _names(mentions: Iterable[Mention]) -> frozenset[str]:
    return frozenset(name for mention in mentions for name in mention.names)


def marked_answer(reply: str) -> str | None:
    """What the reply's last <answer> or \\boxed{} holds. "\\boxed{A} or \\boxed{B}" gives both."""
    answers: list[str] = []
    end = 0
    for found in _MARKED.finditer(reply):
        if not (held := found[1] or found[2] or "").strip():
            continue
        between = split_words(reply[end : found.start()].removeprefix("</answer>")[:80])
        roles = {phrases.ROLES.get(word.key) for word in between if word.key not in ",\n"}
        if not (roles and roles <= {phrases.OR, phrases.AND, phrases.MAYBE}):
            answers.clear()
        end = found.end()
        answers.append(inner[2] if (inner := _MARKED.search(held)) and inner[2] else held)
    return " or ".join(answers) if answers else None
