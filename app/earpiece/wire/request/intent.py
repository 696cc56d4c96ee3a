"""Decides what a request wants: a transcript, a translation or an answer.

Only the first two can be joined from chunks. A transcript that is taken for an answer still reaches
the model whole, but an answer that is taken for a transcript comes back once for each chunk. So
whatever is in doubt is an answer.
"""

import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

from earpiece.records import Intent
from earpiece.wire.body import Json, dicts
from earpiece.wire.request import Request
from earpiece.wire.request import intent_words as words
from earpiece.wire.request.options import Options

_PROMPT_CHARACTERS = 1000  # read at each end of a message
_MOST_PROMPTS = 4  # read of the user's messages, and of the system's

_ROUTES: dict[str, Intent] = {"transcriptions": "transcript", "translations": "translation"}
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


def intent_of_request(route_name: str, request: Request, options: Options) -> Intent | None:
    """An upload goes by its route. A request with no audio goes only by its type, if it has one."""
    if of_route := _ROUTES.get(route_name):
        return "translation" if intent_of_type(options.task_type) == "translation" else of_route
    if not request.slots:
        return intent_of_type(options.task_type)
    instructions = {"role": "system", "content": request.body.get("instructions")}
    messages = [instructions, *dicts(request.body.get(request.messages_key))]
    return decide_intent(options.task_type, messages, has_reference=options.reference is not None)


def decide_intent(
    task_type: str | None, messages: Sequence[Json], *, has_reference: bool = False
) -> Intent:
    """Goes by the type, then by the last prompt, then by the instructions before that.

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
    unstated: Intent = "transcript" if has_reference or not prompts else "answer"
    return next(filter(None, map(intent_of_prompt, prompts)), unstated)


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
    by_rank: tuple[Intent, ...] = ("answer", "translation", "transcript")
    # Where a transcript is spoken of but not asked for, something else is wanted.
    unstated: Intent | None = "answer" if _TRANSCRIPT.search(text) else None
    return next((intent for intent in by_rank if intent in found), unstated)


def _intent_of_sentence(sentence: str, end: str) -> Intent | None:
    if _WHAT_IS_SAID.fullmatch(sentence):
        return None
    first, *later = (_NOT_ASKED.sub(" ", step).strip() for step in _THEN.split(sentence))
    wanted = _written_form(" ".join([first, *later]))
    if "?" in end or "\u061f" in end:
        if not (wanted and _POLITE.search(sentence)):
            return "answer"
    elif _CONDITION.match(sentence):
        return wanted
    has_other_step = any(step and not _written_form(step) for step in later)
    return "answer" if has_other_step or any(map(_ANSWER.search, [first, *later])) else wanted


def _written_form(text: str) -> Intent | None:
    if _TRANSLATION.search(text):
        return "translation"
    return "transcript" if _TRANSCRIPT.search(text) else None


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


_RECORDING = re.compile(_any_of(words.RECORDING))
_TRANSCRIPT = re.compile(_any_of(words.TRANSCRIPT))
_TRANSLATION = re.compile(_any_of(words.TRANSLATION))
_ANSWER = re.compile(_any_of(words.ANSWER))
_POLITE = re.compile(_any_of(words.POLITE))
_THEN = re.compile(_any_of(words.THEN))
_CONDITION = re.compile(_any_of(words.CONDITION))
# A negation lasts to the end of its clause, or of its list: "Do not explain, shorten or translate".
_CLAUSE = f"(?:(?!{_any_of(words.AND)})[^,\u060c])*+"
_NOT_ASKED = re.compile(
    f"(?:^|(?<=[,\u3001]))[^,\u3001]*{_any_of(words.NEGATION_AFTER)}"
    f"|{_any_of(words.NEGATION_BEFORE)}{_CLAUSE}"
    f"(?:(?:,[^,]{{1,40}}){{0,8}}?,[^,]{{0,40}}?{_any_of(words.OR)}{_CLAUSE})?"
    f"|{_any_of(words.MENTION)}"
)
_SENTENCE = re.compile(r"(\w[^.!?;\n\u3002\u0964\u061b\u061f]*)([!?\u061f]*)")
_PLACEHOLDER = re.compile(r"<\|?/?(?:audio|sound|speech)\w*\|?>|/no_think", re.IGNORECASE)
_CHOICES = re.compile(r"(?:^|\s)\(?a[.)] .{1,300}\s\(?b[.)] ", re.DOTALL)
# Quoted words and lists of hints are what a task works on, whatever they say.
_MATERIAL = re.compile(
    r'(?<=\s)["\u201c][^"\u201d\n]{0,500}["\u201d]|\u300c[^\u300d\n]{0,500}\u300d'
    r"|\b(?:context|hot ?words|key ?words|vocabulary|glossary):.*"
)
# This question may want the words, or their sense.
_WHAT_IS_SAID = re.compile(r"what(?:'s| is| was) (?:being )?(?:said|spoken)(?: in th\w+ \w+)?")
