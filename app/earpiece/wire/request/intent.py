"""Decides what a request wants: a transcript, a translation or an answer.

Only the first two can be joined from chunks. A transcript that is taken for an answer still reaches
the model whole, but an answer that is taken for a transcript comes back once for each chunk. So
whatever is in doubt is an answer.
"""

import functools
import re
import unicodedata
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

from earpiece.records import Intent
from earpiece.wire.body import Json, dicts
from earpiece.wire.request import Request
from earpiece.wire.request import intent_words as words
from earpiece.wire.request.options import Options

_PROMPT_CHARACTERS = 1000  # read at each end of a message
_MOST_PROMPTS = 4  # read of the user's messages, and of the system's

# Each matches whole words of a type, so `ASR-PC`, `asr_leaderboard` and `spoken-QA` are all known.
_TYPES: dict[Intent, str] = {
    "transcript": "(open)?asr|stt|[cw]er|transcri(be|pts?|ptions?)|speech recognition"
    "|speech to text(?! translation)|pc rate|^hallucination$",
    "translation": "ast|st|s2tt|translat(e|ions?)",
    "answer": "[as]?qa|mcqa?|questions?|multiple choice|summar(y|i[sz]e|i[sz]ation)"
    "|classif(y|ication)|captioning|reasoning|understanding",
}
_TYPE_PATTERNS = {intent: re.compile(rf"\b({names})\b") for intent, names in _TYPES.items()}
_BETWEEN_WORDS = re.compile(r"[\W_]+|(?<=[a-z])(?=[A-Z])")
_ACCENTS = re.compile("[\u0300-\u036f\u064b-\u0655\u093c]")


def intent_of(request: Request, options: Options) -> Intent | None:
    """A request with no audio goes only by its type, if it has one."""
    if not request.slots:
        return intent_of_type(options.task_type)
    instructions = {"role": "system", "content": request.body.get("instructions")}
    messages = [instructions, *dicts(request.body.get(request.messages_key))]
    return decide_intent(options.task_type, messages, has_reference=options.reference is not None)


def decide_intent(
    task_type: str | None, messages: Sequence[Json], *, has_reference: bool = False
) -> Intent:
    """Goes by the type, or else by the last prompt that does more than hand over a clip.

    If none names a task, a clip that comes alone or with a reference is to be transcribed.
    """
    if of_type := intent_of_type(task_type):
        return of_type
    users = [m for m in messages if m.get("role", "user") == "user" and "content" in m]
    systems = [m for m in messages if m.get("role") in ("system", "developer")]
    if users and _is_follow_up(users[-1], messages):
        prompt = _prompt(users[-1])
        intent = intent_of_prompt(prompt) or "answer"
        # "Translate that" is about the model's last reply, which every chunk would be sent with.
        is_about_reply = intent == "translation" and not _RECORDING.search(_plain(prompt))
        return "answer" if is_about_reply else intent
    asked = [*systems[-_MOST_PROMPTS:], *users[-_MOST_PROMPTS:]]
    prompts = [prompt for prompt in map(_prompt, reversed(asked)) if prompt]
    for prompt in prompts:
        if stated := intent_of_prompt(prompt):
            return stated
        if not (has_reference or _only_hands_over(prompt)):
            break
    return "transcript" if has_reference or not prompts else "answer"


def _is_follow_up(last: Json, messages: Sequence[Json]) -> bool:
    """Is the last user message only text, after a reply of the model's?"""
    parts = last["content"] if isinstance(last["content"], list) else []
    if any(_text(part) is None for part in parts) or last.keys() & {"audio", "audios"}:
        return False
    place = max(index for index, message in enumerate(messages) if message is last)
    return any(message.get("role") == "assistant" for message in messages[:place])


def _text(part: Any) -> str | None:
    text = part.get("text") if isinstance(part, dict) else part
    return text if isinstance(text, str) else None


def _prompt(message: Json) -> str:
    """Returns a message's text, without placeholders such as `<audio>`."""
    content = message.get("content")
    text = "\n".join(filter(None, map(_text, content if isinstance(content, list) else [content])))
    return _PLACEHOLDER.sub(" ", _ends(text)).strip()


def _ends(text: str) -> str:
    if len(text) <= 2 * _PROMPT_CHARACTERS:
        return text
    return f"{text[:_PROMPT_CHARACTERS]}\n{text[-_PROMPT_CHARACTERS:]}"


def intent_of_type(task_type: str | None) -> Intent | None:
    """Returns None for a type that is absent, unknown, or both a question and something else."""
    if not task_type:
        return None
    # Capitals separate the words of `AudioQA`, but not those of `mCQ`.
    spellings = [_BETWEEN_WORDS.sub(" ", s).strip().lower() for s in (task_type, task_type.lower())]
    found = [kind for kind, names in _TYPE_PATTERNS.items() if any(map(names.search, spellings))]
    return None if not found or ("answer" in found and len(found) > 1) else found[-1]


def is_listed(task_type: str, listed: Iterable[str]) -> bool:
    """Compares in any letter case. A listed `asr` or `ast` stands for all of its spellings."""
    names = {name.casefold() for name in listed}
    families = {intent_of_type(name) for name in names & {"asr", "ast"}}
    return task_type.casefold() in names or intent_of_type(task_type) in families


def intent_of_prompt(prompt: str) -> Intent | None:
    """Returns None for a text that names no task. One that asks for several things is an answer."""
    return _intent_of_text(_ends(prompt))


@functools.lru_cache(maxsize=256)  # a run sends a few prompts many times
def _intent_of_text(prompt: str) -> Intent | None:
    text = _plain(prompt)
    if _CHOICES.search(text):
        return "answer"
    text = _MATERIAL.sub(" ", text)
    found = {_intent_of_sentence(s.strip(), end) for s, end in _SENTENCE.findall(text)}
    # Where a transcript is spoken of but not asked for, something else is wanted.
    return _strongest(found) or ("answer" if _MENTION.search(text) else None)


def _strongest(found: Container[Intent | None]) -> Intent | None:
    by_rank: tuple[Intent, ...] = ("answer", "translation", "transcript")
    return next((intent for intent in by_rank if intent in found), None)


def _intent_of_sentence(sentence: str, end: str) -> Intent | None:
    if _WHAT_IS_SAID.fullmatch(sentence):
        return None
    first, *later = (_NOT_ASKED.sub(" ", step).strip() for step in _THEN.split(sentence))
    found = set(map(_intent_of_clause, _clauses(first)))
    for step in filter(None, later):  # a further step is a task, even one that we do not know
        found.add(_strongest(set(map(_intent_of_clause, _clauses(step)))) or "answer")
    if "?" in end or "\u061f" in end:
        return (_POLITE.search(sentence) and _strongest(found)) or "answer"
    return _strongest(found - {"answer"} if _CONDITION.match(sentence) else found)


def _clauses(text: str) -> Iterator[str]:
    """Leaves out a list's lone words, such as the last of "with every question and answer"."""
    in_list = False
    for clause in filter(None, map(str.strip, _NEW_CLAUSE.split(text))):
        if not (in_list and _LIST_ITEM.fullmatch(clause)):
            in_list = bool(_PREPOSITION.search(clause))
            yield clause


def _intent_of_clause(clause: str) -> Intent | None:
    """The first task that it names decides, since what follows only describes the clip."""
    asked = [(found, intent) for intent in _VERBS if (found := _request_for(intent, clause))]
    head, intent = min(asked, key=lambda one: one[0].start(), default=(None, None))
    topic = _TOPIC.search(clause)
    if (
        topic
        and head
        and topic.start() < head.start()
        and _OTHER_WORK.match(clause, 0, topic.end())
    ):
        return "answer"  # "Write a tweet about how to translate"
    description = _DESCRIPTION.search(clause, head.end()) if head else topic
    other = _ANSWER.search(clause)
    if other and not (description and description.start() < other.start()):
        return "answer"
    return intent or ("answer" if _OTHER_WORK.match(clause) else None)


def _request_for(intent: Intent, clause: str) -> re.Match[str] | None:
    """A verb asks for its task. A noun does so only as what is to be given, or on its own."""
    noun = _NOUNS[intent].search(clause)
    if noun and (_AS_OBJECT.search(clause, 0, noun.start()) or _stands_alone(noun)):
        return noun
    return _VERBS[intent].search(clause)


def _stands_alone(noun: re.Match[str]) -> bool:
    before, after = noun.string[: noun.start()], noun.string[noun.end() :]
    return bool(_BEFORE_LONE_NOUN.fullmatch(before) and _AFTER_LONE_NOUN.match(after))


def _only_hands_over(prompt: str) -> bool:
    """As "And this one." and "The audio is in German." do. Earlier instructions then stand."""
    sentences = _SENTENCE.findall(_MATERIAL.sub(" ", _plain(prompt)))
    return all(_HANDS_OVER.fullmatch(sentence.strip()) for sentence, _ in sentences)


def _plain(text: str) -> str:
    return _without_accents(text.casefold().replace("\u2019", "'"))


def _without_accents(text: str) -> str:
    if text.isascii():
        return text
    return unicodedata.normalize("NFC", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)))


def _any_of(entries: Iterable[str]) -> str:
    """Matches any entry, but not from the middle of a word in Latin or Cyrillic letters."""
    letter = "[a-z\u0430-\u044f]"
    return f"(?:(?<!{letter})|(?!{letter}))(?:{_without_accents('|'.join(entries))})"


def _word_of(listed: str) -> str:
    """Matches one whole word of a list that spaces separate."""
    return rf"\b(?:{_without_accents('|'.join(listed.split()))})\b"


_RECORDING = re.compile(_any_of(words.RECORDING))
_VERBS: dict[Intent, re.Pattern[str]] = {
    "transcript": re.compile(_any_of(words.TRANSCRIBE)),
    "translation": re.compile(_any_of(words.TRANSLATE)),
}
_NOUNS: dict[Intent, re.Pattern[str]] = {
    "transcript": re.compile(_any_of(words.TRANSCRIPT)),
    "translation": re.compile(_any_of(words.TRANSLATION)),
}
_MENTION = re.compile(_any_of(words.MENTION))
_ANSWER = re.compile(_any_of(words.ANSWER))
_PREPOSITION = re.compile(_word_of(words.PREPOSITIONS))
_DETERMINER = _word_of(words.DETERMINERS)
_MODIFIER = _word_of(words.MODIFIERS)
# In "write a note on the transcript", a preposition or a second article shows another object.
_AS_OBJECT = re.compile(
    rf"{_any_of(words.GIVE)}[ ,:-]+(?:{_MODIFIER}[ ,]+){{0,4}}(?:{_DETERMINER}[ ']+)?"
    rf"(?:(?!{_PREPOSITION.pattern}|{_DETERMINER})[\w'-]+,? ){{0,3}}$"
)
_BEFORE_LONE_NOUN = re.compile(rf"\W*(?:(?:{_DETERMINER}|{_MODIFIER})\W+){{0,6}}")
_AFTER_LONE_NOUN = re.compile(rf"\W*$| (?:{_PREPOSITION.pattern}|{_MODIFIER}|{_RECORDING.pattern})")
_OTHER_WORK = re.compile(rf"\W*(?:{_word_of(words.LEAD_INS)} ){{0,4}}{_any_of(words.OTHER_WORK)}")
_TOPIC = re.compile(_any_of(words.TOPIC))
_DESCRIPTION = re.compile(_any_of([*words.TOPIC, *words.THIS]))
# German, Russian and Polish put a comma before an object, as in "Schreib auf, was gesagt wird".
# Nor does the comma of "a clean, accurate transcript" end a clause.
_NEW_CLAUSE = re.compile(
    f"(?=[,\u3001\u060c](?! (?:was|что|co|accurate|complete|verbatim) )|{_any_of(words.ALSO)})"
)
_LIST_ITEM = re.compile(r"(?:,|and) (?!summar)\w+")
_POLITE = re.compile(_any_of(words.POLITE))
_THEN = re.compile(_any_of(words.THEN))
_CONDITION = re.compile(_any_of(words.CONDITION))
# A negation lasts to the end of its clause, or of its list: "Do not explain, shorten or translate".
_CLAUSE = f"(?:(?!{_any_of(words.AND)})[^,\u060c])*+"
_NOT_ASKED = re.compile(
    f"(?:^|(?<=[,\u3001]))[^,\u3001]*{_any_of(words.NEGATION_AFTER)}"
    f"|{_any_of(words.NEGATION_BEFORE)}{_CLAUSE}"
    f"(?:(?:,[^,]{{1,40}}){{0,8}}?,[^,]{{0,40}}?{_any_of(words.OR)}{_CLAUSE})?"
    f"|{_any_of(words.ASIDE)}"
)
_SENTENCE = re.compile(
    r"(\w(?:\b(?:i\.e|e\.g)\.|\d\.\d|[^.!?;\n\u3002\u0964\u061b\u061f])*+)([!?\u061f]*)"
)
_PLACEHOLDER = re.compile(r"<\|?/?(?:audio|sound|speech)\w*\|?>|/no_think", re.IGNORECASE)
_CHOICES = re.compile(r"(?:^|\s)\(?a[.)] .{1,300}\s\(?b[.)] ", re.DOTALL)
# Quoted words and lists of hints are what a task works on, whatever they say.
_MATERIAL = re.compile(
    r'(?<=\s)["\u201c][^"\u201d\n]{0,500}["\u201d]|\u300c[^\u300d\n]{0,500}\u300d'
    r"|\b(?:context|hot ?words|key ?words|vocabulary|glossary|language|speakers|names|topic):.*"
)
# This question may want the words, or their sense.
_WHAT_IS_SAID = re.compile(r"what(?:'s| is| was) (?:being )?(?:said|spoken)(?: in th\w+ \w+)?")
_HANDS_OVER = re.compile(
    rf"(?:(?:{_word_of(words.HAND_OVER_WORDS)}|{_DETERMINER}|{_RECORDING.pattern}|\d)\W*+)++"
    rf"|{_any_of(words.STATEMENT)}[^,:]*|{_WHAT_IS_SAID.pattern}"
)
