"""A reference's script and language, and the tokeniser that BLEU takes from them."""

import pytest

from earpiece.scoring.scorers import AnswerKey, bleu
from earpiece.scoring.translation import tokeniser
from earpiece.scoring.writing import writing_of

REFERENCES = {
    "english": [
        "it costs twenty five dollars",
        "HE HOPED THERE WOULD BE STEW FOR DINNER",
        "The café is open.",
        "we flew to Los Angeles with Leonardo da Vinci",
        "um I don’t know",
        "I was in the war, man",
    ],
    "ascii": ["red fox", "Los Angeles", "12 34", "", "was in", "die hard"],
    "spaced": [
        "wir kommen um acht",
        "was war in dem Hut",
        "The Voice of Germany ist eine Show",
        "het is warm in de kamer",
        "of we dat nog weten",
        "el perro de la casa",
        "on a un chat et le chien",
        "saya suka makan nasi",
        "to jest dom",
        "má tôi bán cá ở chợ",
        "वह दिल की बात कहती है",
        "안녕 하세요",
        "мы смотрели the office вчера",
    ],
    "unspaced": ["我们 今天 去 公园", "我爱Python", "今日は晴れです", "สวัสดีครับ"],
}


@pytest.mark.parametrize(
    ("reference", "writing"), [(text, kind) for kind, texts in REFERENCES.items() for text in texts]
)
def test_a_reference_is_english_only_if_it_shows_it(reference, writing):
    assert writing_of(reference) == writing


@pytest.mark.parametrize(
    ("language", "references", "name"),
    [
        (None, ["我们今天去公园看花。", "OK"], "zh"),
        (None, ["今日は晴れです。", "東京"], "char"),
        ("th", ["สวัสดีครับ"], "char"),
        (None, ["He wrote 你好 on the wall.", "Good morning."], "13a"),
        ("cmn_hans_cn", ["OK"], "zh"),
        ("Japanese", [], "ja-mecab"),
        (None, [], "13a"),
    ],
)
def test_a_subset_has_one_tokeniser(language, references, name):
    assert tokeniser(language, references) == name


def test_one_wrong_character_leaves_most_of_the_bleu():
    key = AnswerKey(("我们今天下午一起去公园看花",), tokeniser="zh")
    found = bleu("<answer>我们今天下午一起去公园看草</answer>", key)["bleu"]
    assert found["value"] == pytest.approx(100 * (9 / 13) ** 0.25)
    assert "tok:zh" in found["signature"]
