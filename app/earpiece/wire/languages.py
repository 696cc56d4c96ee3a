"""Languages' codes, from the ways in which data sets write them, and scripts without spaces."""

import re

# Each entry is the code, and then its other spellings: ISO 639-2 and 639-3, and English names.
_LANGUAGES = """
af afr afrikaans, am amh amharic, ar ara arb arabic, as asm assamese, az aze azerbaijani,
ba bak bashkir, be bel belarusian, bg bul bulgarian, bn ben bengali bangla, bo bod tib tibetan,
br bre breton, bs bos bosnian, ca cat catalan, cs ces cze czech, cy cym wel welsh, da dan danish,
de deu ger german deutsch, el ell gre greek, en eng english, es spa spanish español,
et est estonian, eu eus baq basque, fa fas per pes persian farsi, fi fin finnish, fo fao faroese,
fr fra fre french français, gl glg galician, gu guj gujarati, ha hau hausa, haw hawaiian,
he iw heb hebrew, hi hin hindi, hr hrv croatian, ht hat haitian, hu hun hungarian,
hy hye arm armenian, id ind indonesian, is isl ice icelandic, it ita italian, ja jpn japanese,
ka kat geo georgian, kk kaz kazakh, km khm khmer, kn kan kannada, ko kor korean, la lat latin,
lb ltz luxembourgish, ln lin lingala, lo lao, lt lit lithuanian, lv lav latvian, mg mlg malagasy,
mi mri mao maori, mk mkd mac macedonian, ml mal malayalam, mn mon mongolian, mr mar marathi,
ms msa may zsm malay, mt mlt maltese, my mya bur burmese, ne nep npi nepali, nl nld dut dutch,
nn nno nynorsk, no nb nor nob norwegian, oc oci occitan, pa pan punjabi, pl pol polish,
ps pus pashto, pt por portuguese, ro ron rum romanian, ru rus russian, sa san sanskrit,
sd snd sindhi, si sin sinhala, sk slk slo slovak, sl slv slovenian, sn sna shona, so som somali,
sq sqi alb albanian, sr srp serbian, su sun sundanese, sv swe swedish, sw swa swh swahili,
ta tam tamil, te tel telugu, tg tgk tajik, th tha thai, tk tuk turkmen,
tl tgl fil tagalog filipino, tr tur turkish, tt tat tatar, uk ukr ukrainian, ur urd urdu,
uz uzb uzbek, vi vie vietnamese, yi yid yiddish, yo yor yoruba, yue cantonese,
zh zho chi cmn chinese mandarin
"""
_CODES = {name: names[0] for names in map(str.split, _LANGUAGES.split(",")) for name in names}
LANGUAGE_NAMES = [name for name in _CODES if len(name) > 3]


def language_code(language: str | None) -> str | None:
    """`de` for `de-DE`, `de_de`, `deu` or `German`. None if the language is absent or unknown."""
    first = re.split(r"[-_ (]", (language or "").strip().lower())[0]
    return _CODES.get(first, first if re.fullmatch("[a-z]{2}", first) else None)


# The letters of scripts that are written without spaces, as a regular expression class.
HAN = "\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
UNSPACED = HAN + (
    "\u0e00-\u0fff"  # Thai, Lao, Tibetan
    "\u1000-\u109f"  # Myanmar
    "\u1780-\u17ff"  # Khmer
    "\u3005-\u3007\u3040-\u312f\u31f0-\u31ff"  # kana, Bopomofo
)
