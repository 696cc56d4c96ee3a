from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from earpiece.scoring.scorers import AnswerKey, choice, labelled, named_options

PEOPLE = ("An owl", "A man", "An old man", "Two women")


@pytest.mark.parametrize(
    ("reply", "named"),
    [
        ("b", "B"),
        (" **(B)**.\n", "B"),
        ("B. A man", "B"),
        ("Ｂ", "B"),
        ("The answer is A", "A"),
        ("A is right, I think.", "A"),
        ("Answer: c.", "C"),
        ("I hear a man.", "B"),
        ("A man is speaking.", "B"),
        ("It is the old man", "C"),
        ("答案是B。", "B"),
        ("Not A, and hardly B. <answer>D</answer>", "D"),
        (r"Maybe A. So \boxed{\text{C}}", "C"),
        ("A or B", "AB"),
        ("B. An owl", "AB"),
        ("A dog barks at a woman.", ""),
        ("I'd say it's a U.S.A. anthem in B-flat", ""),
        ("E", ""),
        ("", ""),
    ],
)
def test_a_reply_names_options_by_letter_or_by_words(reply, named):
    assert named_options(reply, PEOPLE) == set(named)


@pytest.mark.parametrize(
    ("reply", "choices", "named"),
    [
        ("It is in C major", ("C major", "A minor", "D minor"), "A"),
        ("B. A", ("C", "A", "G"), "B"),
        ("G", ("C", "A", "G"), "C"),
        ("It is C#.", ("D", "C#", "C"), "B"),
        ("About 2.5 seconds", ("2", "5", "2.5"), "C"),
        ("我听到了狗叫", ("猫叫", "狗叫"), "B"),
    ],
)
def test_options_that_look_like_letters_or_like_each_other(reply, choices, named):
    assert named_options(reply, choices) == set(named)


@pytest.mark.parametrize(
    ("reply", "accuracy", "unparsed"), [("B", 1, 0), ("A", 0, 0), ("A or B", 0, 1), ("Hmm", 0, 1)]
)
def test_only_the_right_option_alone_scores(reply, accuracy, unparsed):
    scores = choice(reply, AnswerKey(("B. A man",), PEOPLE))
    assert scores == {"accuracy": accuracy, "unparsed": unparsed}


ANIMALS = ("An owl", "A fox", "A frog", "A cat")
# In each reply, {0} is the chosen option's letter and {1} its words; {2} and {3} are another's.
CHOOSING = r"""
It is not {3}, since nothing hoots. The answer is {0}.
The answer is {0}, not {2}.
The answer is {0} not {2}
{0}. {1}. {3} would sound different.
The answer is {0}. {3} would hoot, and this is a bark.
{0}. {3} would be louder.
{0}. {1} does not make any other sound.
{0}) {1}, because {3} sounds different.
({0}) {1}\nThe call is too short for {3}.
**{0}**\n\nThe pitch rules out {3}.
{0} because {3} calls at night
A. An owl: hoots.\nB. A fox: barks.\nC. A frog: croaks.\nD. A cat: mews.\nFinal answer: {0}
Answer: {2}\nWait, that is wrong.\nAnswer: {0}
The answer is {2}. Wait, no, it's {0}.
The answer is {2}. No, it is {1}.
Answer: {2}. Actually, {0}.
It's tempting to pick {2}, but that's wrong. {0}.
I was going to pick {2}. However, the bark means it has to be {0}.
The answer is {0}. Many people think the answer is {2}, but that is wrong.
The answer is {2}. But listening again, it is {0}.
The answer is {0}. A dog is out, and so is {2}.
I will put it in <answer></answer> tags. The answer is {0}.
I first thought the answer was {2}, but the correct answer is {0}.
My first guess was {3}. On reflection, I'll go with {0}.
At first it sounded like {3}, but it is {1}.
It could be {3}, but it is clearly {1}.
It isn't {3}; it's {1}.
It's {1}, not {3}.
It is {1} rather than {3}.
It is {1} and not {3}.
Not {2}, {0}.
Not {2} but {0}.
I don't think it is {3}. I hear {1}.
There is no sign of {3}. This is {1}.
There is no doubt that it is {1}.
Is it {3}? No. It is {1}.
{3} would be deeper. This is {1}.
Option {2} is incorrect. Option {0} is correct.
{0} is correct. {2} is wrong.
{0} is the answer, {3} sounds different.
{0} is the correct answer because {3} is louder.
({0}) is right, and ({2}) is not.
{2} can be ruled out, which leaves {0}.
We can eliminate {2}. That leaves {0}.
Option {2} doesn't fit, so {0}.
The correct option is ({0}).
The best answer to this question is option {0}: {1}.
The answer, therefore, is {0}.
The answer is most likely {0}.
The answer is {0} based on the pitch.
The answer is {0}. If it were deeper, the answer would be {2}.
The answer is {0}. It could be {3}, but the pitch is too high.
The answer is {0}. Option {2} describes another animal.
The answer is {1} ({0}).
If I had to guess, {0}.
If you listen closely, the answer is {0}.
I cannot tell for sure, but my answer is {0}.
I would choose {0} over {2}.
Between {2} and {0}, I pick {0}.
{2} or {0}? I'd say {0}.
## Answer\n{0}\n\n## Why\nThe call of {3} is lower.
**Final Answer:** **{0}**
ANSWER: {0}\nIncorrect: {2}
{{"reason": "{3} is lower", "answer": "{0}"}}
{2} is tempting. $\\boxed{{\\textbf{{({0})}}}}$
<answer>{2}</answer> Sorry. <answer>{0}. {1}</answer>
<answer>{0}
{2}. {3} - incorrect\n{0}. {1} - correct
{0}. {1}\n\nWhy the others are wrong:\n{2}. {3}: lower.\n{2}. Too slow.
The correct choice is {0}; {2} is incorrect.
Some might say {2}, but I say {0}.
Of A, B, C and D, the best is {0}.
It's {0}. {3} hoots, and this barks.
It's {1}, isn't it?
- **A. An owl**: low.\n- **B. A fox**: sharp.\n\nTherefore, the sound is most likely **{0}. {1}**.
{2} is incorrect because it hoots. {0} is correct because it barks.
The answer is {2}... no wait, {0}.
我认为是{0}，因为{2}是别的动物。
答案是{0}，不是{2}。
不是{2}，而是{0}。
{2}不对，应该选{0}。
选项{2}是错误的。正确答案为：{0}
答案：{2}。等等，答案应该是{0}。
排除{2}，故选{0}
{2}ではなく、{0}です。
答えは{0}です。{2}ではありません。
{2}も考えましたが、正解は「{0}」です。
{0}が正解です。{2}は違います。
정답은 {0}입니다. {2}는 아닙니다.
{2}가 아니라 {0}입니다.
{2}도 생각했지만 {0}가 정답입니다.
La respuesta correcta es la {0}, no la {2}.
No es {2}, sino {0}.
A mi parecer, la opción {2} no es correcta. Respuesta: {0}
La bonne réponse est {0}, pas {2}.
Ce n'est pas {2}, c'est {0}.
J'ai hésité avec {2}. Réponse : {0}
Die richtige Antwort lautet {0}, nicht {2}.
Nicht {2}, sondern {0}.
Antwort {2} ist falsch. {0} ist richtig.
A resposta correta é a letra {0}, não {2}.
Não é {2}. A resposta é {0}.
La risposta è {0}, non {2}.
Non è {2}, ma {0}.
Правильный ответ — {0}, а не {2}.
Это не {2}. Ответ: {0}
В записи слышно {0}.
सही उत्तर {0} है, {2} नहीं।
यह {2} नहीं है। उत्तर: {0}
الإجابة الصحيحة هي {0} وليس {2}.
ليس {2}، بل {0}.
Đáp án là {0}, không phải {2}.
Không phải {2}. Tôi chọn {0}.
The answer is {0}, although some would choose {2}.
The answer is {0}. A common mistake is to answer {2}.
The answer is {0}. A careless listener might pick {2}.
The answer is {0}. Beginners often choose {2}.
Answer: {0}\nMany people would say the answer is {2}.
Answer: {0}. It would be wrong to choose {2}.
One might guess that the answer is {2}, but it is {1}.
If the answer is {2}, there would be barking. There is none. It is {1}.
If it were deeper, the answer would be {2}. It is {1}.
If I am not mistaken, it is {1}.
{2} is tempting, but I too would choose {0}.
{0} is more likely than {2}.
{0} fits better than {2}.
{2} is less likely than {0}.
I guess {0}
Sounds like {0} to me
The answer is {0}, even though {2} is a popular answer.
The answer is {0}. Option {2} would be the answer for a hoot.
{0}\n\n{2} is the right answer only for hoots.
Suppose the answer is {2}. Then it would be loud. It is {1}.
Het antwoord is {0}, niet {2}.
Niet {2}, maar {0}.
Odpowiedź to {0}, a nie {2}.
Nie {2}, tylko {0}.
Cevap {0}, {2} değil.
{2} değil, doğru cevap {0}'dir.
Jawabannya adalah {0}, bukan {2}.
Bukan {2}, melainkan {0}.
Svaret är {0}, inte {2}.
Inte {2}, utan {0}.
A megoldás: {0}
"""
NOT_CHOOSING = r"""
It is not {1}.
It is certainly not {1}.
Definitely not {0}.
The answer is not {0}.
The answer can't be {0}.
I don't think the answer is {0}.
I do not hear {1}.
There is no {1} in this clip.
Neither {0} nor {2}.
It is not {1} or {3}.
Anything but {0}.
I see no reason to choose {0}.
{0}ではなさそうです
{0} is wrong.
Option {0} is not the answer.
{1} is unlikely.
The answer is {0}. No, {0} is wrong.
I cannot tell whether it is {1}.
I can't listen to audio. It might be {1}, for example.
{0} or {2}
{0}/{2}
{0}, {2}
{0}. {3}
{0}\n{2}
The answer is {0} or {2}.
The answer is either {0} or {2}.
The answer is {0} (or maybe {2}).
The answer is {0}. Or {2}.
The answer is {0}. {3}.
The answer is {0}, but it could also be {2}.
The answer is {0}, though {2} is also possible.
Answer: {0}, {2}
Both {0} and {2} are correct.
It could be {1} or {3}.
I hear {1}. I also hear {3}.
Maybe {0}. Maybe {2}.
\\boxed{{{0}}} or \\boxed{{{2}}}
<answer>{0} or {2}</answer>
A. An owl\nB. A fox\nC. A frog\nD. A cat
Answer:\nA. An owl\nB. A fox\nC. A frog\nD. A cat
A. An owl: it hoots.\nB. A fox: it barks.\nC. A frog: it croaks.\nD. A cat: it mews.
The answer is {0} if it barks, and {2} if it hoots.
The answer is {0}. Actually no, I can't tell.
I hear {1}, and {3}.
I'm torn between {0} and {2}.
{0}는 정답이 아닙니다
{0} सही नहीं है
不是{0}。
答案是{0}或{2}
答えは{0}ではありません。
{0}か{2}です。
정답은 {0}가 아닙니다.
{0} 또는 {2}
No es la {0}.
La respuesta es {0} o {2}.
Ce n'est pas {0}.
La réponse est {0} ou {2}.
Die Antwort ist nicht {0}.
{0} oder {2}
A resposta não é {0}.
Non è {0}.
Ответ не {0}.
Ответ: {0} или {2}
उत्तर {0} नहीं है।
{0} या {2}
الإجابة ليست {0}
{0} أو {2}
Đáp án không phải là {0}.
{0} hoặc {2}
One might guess that the answer is {0}.
{0} is a common mistake.
It might seem that the answer is {0}, but it is a dog.
Assuming the answer is {0}, we would hear more.
If the answer is {0}, there would be barking.
If it barked, the answer would be {0}.
None of the above; {1} would bark.
The answer is {0}, but it is {3}.
The answer is {0} or something else.
{0} is no more likely than {2}.
{0}. I cannot hear any audio.
Het is niet {0}.
Het antwoord is {0} of {2}.
To nie jest {0}.
Odpowiedź to {0} lub {2}.
{0} değil.
Cevap {0} değil.
Jawabannya bukan {0}.
Det är inte {0}.
Svaret är {0} eller {2}.
Ei ole {0}.
Nije {0}.
Tai nėra {0}.
"""


def replies(template):
    """The reply for every pair of options, with the letter that comes first in it."""
    template = template.replace("\\\\", "\0").replace("\\n", "\n").replace("\0", "\\")
    for one, other in permutations(range(4), 2):
        names = "ABCD"[one], ANIMALS[one].lower(), "ABCD"[other], ANIMALS[other].lower()
        yield template.format(*names), names[0]


@pytest.mark.parametrize("template", CHOOSING.strip().splitlines())
def test_the_final_stated_answer_decides(template):
    for reply, letter in replies(template):
        assert named_options(reply, ANIMALS) == {letter}, reply


@pytest.mark.parametrize("template", NOT_CHOOSING.strip().splitlines())
def test_ruling_out_and_hedging_earn_nothing(template):
    for reply, letter in replies(template):
        scores = choice(reply, AnswerKey((letter,), ANIMALS))
        assert scores == {"accuracy": 0, "unparsed": 1}, reply


@pytest.mark.parametrize(
    ("reply", "choices", "named"),
    [
        ("A. Yes, there is no doubt that it rains.", "Yes|No", "A"),
        ("There is no audio attached, so I cannot tell.", "Yes|No", ""),
        ("No audio was provided.", "Yes|No", ""),
        ("No, it does not rain.", "Yes|No", "B"),
        ("No it doesn't", "Yes|No", "B"),
        ("Yes, although no thunder is heard.", "Yes|No", "A"),
        ("I hear no rain, so the answer is no.", "Yes|No", "B"),
        ("Yes and no.", "Yes|No", "AB"),
        ("Oui, il pleut.", "Yes|No", "A"),
        ("不是。", "Yes|No", "B"),
        ("The statement is false.", "True|False", "B"),
        ("It is not true.", "True|False", ""),
        ("The correct answer is B.", "Correct|Incorrect", "B"),
        ("The louder side is right.", "Left|Right", "B"),
        ("It is none of the above.", "Rain|None of the above", "B"),
        ("The speaker is not happy at all.", "Happy|Not happy", "B"),
        ("She doesn't sound happy; she sounds sad.", "Happy|Sad", "B"),
        ("The voice is female.", "Male|Female", "B"),
        ("It is a non-human sound.", "Human|Animal", ""),
        ("The sound of a car passing by.", "Train|Car", "B"),
        ("It is hip hop", "Jazz|Hip-hop", "B"),
        ("I hear three speakers.", "1|2|3", "C"),
        ("Es sind drei Sprecher.", "1|2|3", "C"),
        ("1/2", "0.25|0.5", "B"),
        ("6/8", "3/4|6/8", "B"),
        ("It is an elf.", "Elf|Dwarf", "A"),
        ("No, I cannot hear any audio.", "Yes|No", ""),
        ("No, I cannot hear any dog in the audio.", "Yes|No", "B"),
        ("It is 1000 Hz.", "100 Hz|1,000 Hz", "B"),
        ("The second option.", "Rain|Wind", "B"),
        ("Speaker A is angry, so B.", "Calm|Rude", "B"),
        ("The answer is Speaker A.", "Speaker B|Speaker A", "B"),
        ("The answer is A dog.", "An owl|A fox", ""),
        ("the answer is b because of the bark", "An owl|A fox", "B"),
        ("Ответ: В", "Сова|Лиса", "B"),
        ("Это не сова, а лиса.", "Сова|Лиса", "B"),
        ("الإجابة: ب", "بومة|ثعلب", "B"),
        ("这不是猫叫，是狗叫。", "猫叫|狗叫", "B"),
        ("猫ではなく犬です。", "猫|犬", "B"),
        ("부엉이가 아니라 여우입니다.", "부엉이|여우", "B"),
        ("यह उल्लू नहीं, लोमड़ी है।", "उल्लू|लोमड़ी", "B"),
        ("Das ist keine Eule, sondern ein Fuchs.", "Eine Eule|Ein Fuchs", "B"),
        ("No es un búho, es un zorro.", "Un búho|Un zorro", "B"),
        ("Đó là con cáo, không phải con cú.", "Con cú|Con cáo", "B"),
    ],
)
def test_options_in_other_words_and_languages(reply, choices, named):
    assert named_options(reply, choices.split("|")) == set(named)


SENTENCES = [reply for line in CHOOSING.strip().splitlines() for reply, _ in replies(line)]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([s for s in SENTENCES if "<" not in s and "boxed" not in s])))
def test_a_final_answer_overrides_whatever_came_before(earlier):
    assert named_options("\n".join([*earlier, "Final answer: C"]), ANIMALS) == {"C"}


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.text() | st.text("AB ab.,()-'1\n不"), st.lists(st.text(max_size=5), min_size=2, max_size=4)
)
def test_any_reply_to_any_options_is_read(reply, choices):
    assert named_options(reply, choices) <= set("ABCD"[: len(choices)])


@pytest.mark.parametrize("unit", ["A, ", "not ", "answer ", "\\boxed{", "<answer>", " ", "1,", "_"])
def test_a_looping_reply_is_read(unit):
    """Quadratic time would take far longer than the suite allows a test."""
    assert named_options(unit * 20_000 + "\n<answer>B</answer>", ANIMALS) == {"B"}
    assert len(named_options(unit * 20_000, ANIMALS)) <= 1


PHRASES = st.lists(st.sampled_from(["red", "fox", "the", "12", "dog's", "(far)"]), min_size=1)


@given(st.lists(PHRASES.map(" ".join), min_size=2, max_size=6, unique=True), st.data())
def test_an_option_as_listed_or_its_words_name_it_alone(choices, data):
    option = data.draw(st.sampled_from(labelled(choices)))
    for reply in (option, option[0], option[3:]):
        assert named_options(reply, choices) == {option[0]}
