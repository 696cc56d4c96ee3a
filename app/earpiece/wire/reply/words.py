"""Divides a text into the units that a line of a subtitle keeps whole, in any script.

Thai, Lao, Khmer and Myanmar have no spaces between words. They are divided only where the spelling
shows that a syllable starts, and their commonest words show where a word does.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from earpiece.errors import BadReply
from earpiece.wire.languages import UNSPACED

LINE_COLUMNS = 42
_MAX_CHARACTERS = 1_000_000  # of one reply; a day of speech has about as many

_BETWEEN_WORDS = re.compile(r"[\s\x00-\x1f\x7f]+")
_UNSPACED = re.compile(f"[{UNSPACED}]")
# These Thai and Lao vowels, and these kana, are letters that need a letter beside them.
_LEADS, _FOLLOWS = "เแโใไເແໂໃໄ្္¿¡", "ะาำๆฯະາຳຽໆៗーゃゅょっャュョッ々"
_CLOSERS = "\"'”’»«)]」』）"
_SENTENCE_ENDS = tuple(".!?…。！？؟।॥။។።։۔")
_CLAUSE_ENDS = tuple(",;:—–、，；：،؛၊")
_ABBREVIATION = re.compile(r"(?:Mrs?|Ms|Dr|Prof|St|Sra?|Mme|vs|(?!I\.)[A-Z]|(?:[^\W\d]\.)+\w)\.")

# Two characters of Thai, Lao, Tibetan, Myanmar or Khmer, the first of which ends no phrase.
_SYLLABIC_PAIR = re.compile("(?![་།၊။។])[\u0e00-\u109f\u1780-\u17ff]{2}")
# Lao is spelled like Thai, and Unicode orders its letters alike, so one pattern serves both.
_LAO_AS_THAI = {code: code - 0x80 for code in range(0xE81, 0xECE)} | {
    ord(lao): ord(thai) for lao, thai in zip("ຍົຽໜໝຼ", "ยัันมฺ", strict=True)
}
# Matches end where a syllable starts. A pattern names the vowel of the syllable before, so that a
# final consonant or the first of a cluster stays where it belongs.
_THAI_START = r"""
    .(?=[เแโใไ])                                        # a vowel that is written first
  | (?:[ะำๆ]|(?<![รล])์)(?=[ก-ฮ](?![ก-ฮ]?[ิุ]?์))         # an end, unless silent letters follow
  | (?: [าิีุูํ][่-๋]?[งนมยวกดบ]?                          # a vowel, and perhaps a final consonant
      | [ึั็][่-๋]?[ก-ฮ] | [ืี่-๋][่-๋]?[อยว][งนมยวกดบ]?
      | [เแโ][ก-ฮ][รลว]?[่-๋][งนมยวกดบ] | [ก-ฮ][่-๋][งนมกดบ]
      | [ใไ][ก-ฮ][่-๋] | [ก-ฮ][อว][งนม] )
    (?! (?<=[กขคตปพผบดฟทศสจ])[รลว] | (?<=ห)[ก-ฮ] | (?<=อ)ย  # the inside of a cluster
      | (?<![งนมกดบ])[ก-ฮ][รลว]                          # a final consonant, or a cluster's first
      | [ตธมด][ิุ](?![่-๋]) | ยะ | วะ )                    # a silent vowel, or the rest of a vowel
    (?= (?:[กขคปพผ][รลว]|ตร|ห[งญนมยรลว]|อย|[ก-ฮ])ฺ?[ะัาำิีึืุู็่-๋ํ](?!์) )
"""
_KHMER_START = r"""
    [់ះៈ៍ៗ](?=[ក-ឳ](?![់៍៌]))
  | (?: [ា-ំ]+[ក-អ]?(?!តិ|តុ|មិ|ធិ)(?=[ក-អ][៉៊]?[ា-ះ](?![៍]))  # the excluded vowels can be silent
      | [ា-ំ][ងញនមយរលវកចតបស](?![ងញណនម]|ត្[តថ]|ច្[ចឆ]|ទ្[ទធ])(?=[ក-អ]្[ក-អ][ា-ះ]) )
"""
_MYANMAR_START = r"[^္က-အ](?=[က-ဪ၌-၎](?!့?[်္]))"  # before a consonant that is not final or stacked
_SYLLABLE_START = re.compile(f"{_THAI_START}|{_KHMER_START}|{_MYANMAR_START}", re.VERBOSE)

# Conjunctions, prepositions and the like. They open a phrase, but in Myanmar they close it.
_OPENERS = re.compile(
    "และ|หรือ|แต่|ที่|ซึ่ง|ของ|ใน|เป็น|ได้|ให้|ไม่|จะ|กับ|เพื่อ|เพราะ|โดย|จาก|ว่า|เมื่อ|ถ้า|แล้ว|การ|ความ|มี|"
    "ແລະ|ຫຼື|ແຕ່|ທີ່|ເຊິ່ງ|ຂອງ|ໃນ|ເປັນ|ໄດ້|ໃຫ້|ບໍ່|ຈະ|ກັບ|ເພື່ອ|ເພາະ|ໂດຍ|ຈາກ|ວ່າ|ເມື່ອ|ຖ້າ|ແລ້ວ|ການ|ຄວາມ|ມີ|"
    "និង|ដែល|របស់|នៅ|ក្នុង|ជាមួយ|ដើម្បី|ដោយ|ពី|ទៅ|នឹង|បាន|មិន|មាន|ការ|គឺ|ហើយ|ប៉ុន្តែ|សម្រាប់|អំពី"
)
_PARTICLES = ("သည်", "ကို", "နှင့်", "တွင်", "မှာ", "သော", "ရန်", "ပြီး", "၏", "၍", "တဲ့", "နဲ့", "တယ်")


@dataclass(slots=True)
class Word:
    """What a line is never broken inside. Without spaces, it is a character or some syllables."""

    text: str
    space: str  # before it: " " or ""
    may_go_on: bool = False  # it ends a syllable, but perhaps no word
    start: float = 0
    end: float = 0

    @property
    def ends_sentence(self) -> bool:
        ends = self.text.rstrip(_CLOSERS).endswith(_SENTENCE_ENDS)
        return ends and not _ABBREVIATION.fullmatch(self.text)

    @property
    def ends_clause(self) -> bool:
        return self.text.rstrip(_CLOSERS).endswith(_CLAUSE_ENDS)


def words_of(text: str, *, by_character: bool = False) -> list[Word]:
    """`by_character` divides syllables too, though never a letter from its marks."""
    if len(text) > _MAX_CHARACTERS:
        raise BadReply(
            f"The model wrote over {_MAX_CHARACTERS:,} characters for one chunk, too many to give "
            "times. Ask for json, or lower chunk_seconds.",
            code="reply_too_large",
        )
    words: list[Word] = []
    for run in filter(None, _BETWEEN_WORDS.split(text)):
        if words and not letters(run) and columns(words[-1].text + run) < LINE_COLUMNS:
            words[-1].text += f" {run}"  # such as the question mark of French
            continue
        breaks = list(_character_breaks(run))
        if breaks and not by_character:
            breaks = _syllable_breaks(run, breaks)
        words += [
            Word(run[start:end], "" if start else " ", _may_go_on(run, end))
            for start, end in pairwise([0, *breaks, len(run)])
        ]
    return words


def _character_breaks(run: str) -> Iterator[int]:
    """Where a text without spaces can be divided at all. No piece is longer than a line."""
    if columns(run) <= LINE_COLUMNS and not _UNSPACED.search(run):
        return
    start = 0
    for at in range(1, len(run)):
        if _may_break(run[at - 1], run[at]) or columns(run[start : at + 1]) > LINE_COLUMNS:
            yield (start := at)


def _may_break(before: str, after: str) -> bool:
    kinds = unicodedata.category(before), unicodedata.category(after)
    if before in _LEADS or after in _FOLLOWS or kinds[0] in ("Ps", "Pi", "Cf"):
        return False
    may_start = kinds[1][0] in "LN" or kinds[1] in ("Ps", "Pi")
    return may_start and bool(_UNSPACED.search(before + after) or before in "。、，！？")


def _syllable_breaks(run: str, breaks: list[int]) -> list[int]:
    """Leaves out the breaks that may lie inside a syllable, unless a line is too short for that."""
    spelled = run.translate(_LAO_AS_THAI)
    matches = (_SYLLABLE_START.match(spelled, at) for at in range(len(run)))  # they may overlap
    starts = {match.end() for match in matches if match}
    kept = [0]
    for at, following in pairwise([*breaks, len(run)]):
        opens_phrase = _OPENERS.match(run, at) and spelled[at - 1] not in "กห"  # or a cluster
        is_sure = at in starts or opens_phrase or not _SYLLABIC_PAIR.match(run, at - 1)
        if is_sure or columns(run[kept[-1] : following]) > LINE_COLUMNS:
            kept.append(at)
    return kept[1:]


def _may_go_on(run: str, end: int) -> bool:
    if not _SYLLABIC_PAIR.match(run, end - 1):
        return False
    return not (_OPENERS.match(run, end) or run.endswith(_PARTICLES, 0, end))


def text_from(words: Sequence[Word]) -> str:
    return "".join(word.space + word.text for word in words).lstrip(" ")


def columns(text: str) -> int:
    """The room that a text takes. A Chinese, Japanese or Korean character takes two columns."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


def letters(text: str) -> str:
    """A text without its spaces, punctuation and letter case, for comparing."""
    return "".join(filter(str.isalnum, text.casefold()))
