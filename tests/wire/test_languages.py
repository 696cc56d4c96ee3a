import pytest

from earpiece.wire.languages import language_code


@pytest.mark.parametrize(
    ("code", "spellings"),
    [
        ("de", ["de", " DE-at", "de_de", "deu", "ger", "German", "deu_Latn"]),
        ("zh", ["cmn_hans_cn", "zh-TW", "Chinese (China)", "Mandarin"]),
        ("yue", ["yue_hant_hk", "Cantonese"]),
        ("zu", ["zu_za"]),
        (None, [None, "", "und", "auto", "Elvish", "17"]),
    ],
)
def test_every_spelling_of_a_language_gives_its_code(code, spellings):
    assert {language_code(spelling) for spelling in spellings} == {code}
