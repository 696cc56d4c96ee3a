import pytest

from earpiece.wire.request import Request
from earpiece.wire.request.intent import (
    decide_intent,
    intent_of,
    intent_of_type,
    is_listed,
)
from earpiece.wire.request.options import Options
from earpiece.wire.request.shapes import find_audio
from tests.support.audio import speechlike

KNOWN = {
    "transcript": "asr ASR-PC ASR_LEADERBOARD Multilingual-ASR OpenASR CER Hallucination PC-Rate "
    "transcription speech-to-text automatic_speech_recognition",
    "translation": "AST Translation speech_translation speech-to-text-translation S2TT",
    "answer": "qa MCQ summarization Summarisation summary spoken_qa question-answering "
    "multiple_choice emotion_classification audio-captioning",
}


@pytest.mark.parametrize("kind", KNOWN)
@pytest.mark.parametrize("case", [str, str.lower, str.upper, str.swapcase])
def test_a_type_is_known_in_any_letter_case(kind, case):
    names = KNOWN[kind].split()
    assert {name: intent_of_type(case(name)) for name in names} == dict.fromkeys(names, kind)


def test_capitals_can_separate_words():
    assert intent_of_type("AudioQA") == intent_of_type("QuestionAnswering") == "answer"


@pytest.mark.parametrize("name", [None, "", "diarization", "aqua", "podcast", "asr_qa", "会议"])
def test_any_other_type_is_unknown(name):
    assert intent_of_type(name) is None


def test_a_listed_type_stands_for_its_other_spellings():
    asked = ["asr", "ASR-PC", "Translation", "Lyrics", "QA", "mcq", "other"]
    listed = [name for name in asked if is_listed(name, ["ASR", "ast", "lyrics", "qa"])]
    assert listed == ["asr", "ASR-PC", "Translation", "Lyrics", "QA"]


CLIP = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
PROMPTS = {
    "transcript": """
        Transcribe.
        TRANSCRIBE THE FOLLOWING AUDIO
        Transcribe the audio with proper punctuation and capitalization.
        Write down what is said.
        Write out exactly what you hear.
        Please recognize the speech and only output the recognized content:
        Detect the language and recognize the speech: <|en|>
        Convert the speech into text.
        <|audio|>can you transcribe the speech into a written format?
        Could you give me a transcript of this call?
        What is the transcription of this audio?
        lang:en [TRANSCRIBE]
        Listen carefully, then transcribe the clip.
        Transcribe verbatim. Do not summarise, explain, or translate.
        Don't summarise it, transcribe it.
        Transcribe the question without answering it.
        Transcribe this. Answer with the text only, and no explanation.
        Transcribe. If you hear nothing, then answer "none".
        Transcribe the clip. Context: how are you? Summary judgment
        Transcribe the speech. When transcribing numbers, write the digits, i.e. 3 and not three.
        Transcribe in the original language. Make sure to check the spelling.
        Transcribe the audio, then output it as plain text.
        Transcribe it. Reply with nothing but the transcript.
        请将音频内容转换为文字。
        请转写这段音频，不要翻译，不要总结。
        請幫我把這段錄音轉成逐字稿
        你能转录这段语音吗？
        请识别这段语音
        この音声を文字起こししてください。
        要約せずに、書き起こしてください。
        音声をテキストにしてもらえますか？
        이 오디오를 받아써 주세요.
        요약하지 말고 그대로 전사해 주세요.
        Transcribe este audio sin traducir.
        ¿Puedes transcribir la grabación?
        Escribe lo que se dice.
        Transcrivez cet enregistrement, sans le résumer.
        Écris ce qui est dit.
        Transkribiere die Aufnahme. Übersetze nicht.
        Schreibe auf, was gesagt wird.
        Transcreva o que é dito no áudio.
        Trascrivi questo audio.
        Расшифруй эту запись.
        Преобразуй речь в текст, не переводи.
        इस ऑडियो को ट्रांसक्राइब करें।
        इस ऑडियो का प्रतिलेखन करें, अनुवाद न करें।
        قم بتفريغ هذا التسجيل الصوتي.
        حوّل الكلام إلى نص
        Hãy chép lại đoạn âm thanh này.
        Chuyển giọng nói thành văn bản.
        Transcribe this lecture on sentiment analysis.
        Transcribe this sentiment analysis lecture.
        Transcribe the talk about how to translate poems.
        Transcribe this. It is a talk on the key points of tax law.
        Transcribe this interview, including every question and answer.
        Transcribe the call with each name, date and score.
        Transcribe the audio and identify each speaker as Speaker 1, Speaker 2.
        Transcribe. Write numbers as digits. Provide timestamps.
        Here is my meeting. What I need is a full transcript.
        I need a transcript of this meeting so that I can summarise it later.
        I'd like an accurate, complete transcript.
        Please provide a clean and accurate transcription of the audio.
        Full transcript, please.
        No summary, just the transcript.
        Reply with only the transcript.
        You are a transcription engine.
        Generate subtitles for this clip.
        Please write down the spoken words.
        Speech to text.
        Perform speech recognition on this clip.
        Transcribe. Make no changes. Use digits, i.e. write 1.7 and not one point seven.
        ASR
        请转写这段关于情感分析的讲座
        把这段关于情感分析的讲座转成文字
        写下你听到的内容
        感情分析についての講義を文字起こししてください。
        Transcribe esta clase sobre el resumen de textos.
        Dame la transcripción completa.
        Écris mot pour mot ce qui est dit.
        Fais-moi une transcription de cet appel.
        Faça a degravação deste áudio.
        Sbobina questa registrazione.
        Kannst du das bitte abtippen?
        Kannst du ein Transkript der Aufnahme erstellen?
        Erstelle ein vollständiges Transkript.
        Сделай расшифровку звонка.
        Переведи аудио в текст.
        इस ऑडियो को लिखित रूप में बदलें।
        Transcribeer deze opname.
        Kun je dit uittypen?
        Maak een transcriptie van dit gesprek, geen samenvatting.
        Zrób transkrypcję tego nagrania.
        Zapisz, co zostało powiedziane.
        Czy możesz przepisać to nagranie?
        Bu kaydı yazıya dök.
        Bu sesi metne çevirir misin?
        Özetlemeden deşifre et.
        Tolong transkripsikan rekaman ini.
        Buatkan transkrip dari audio ini, jangan diringkas.
        Ubah suara ini menjadi teks.
    """,
    "translation": """
        Translate the speech into German.
        Can you translate this?
        Transcribe the audio to text, and then translate the audio to French.
        Do not transcribe; translate into English.
        把这段音频翻译成英文。
        英語に翻訳してください。
        영어로 번역해 주세요.
        Traduce el audio al inglés.
        Traduisez en anglais.
        Übersetze ins Englische.
        Traduza para o inglês.
        Traduci in inglese.
        Переведи на английский.
        इसका अंग्रेज़ी में अनुवाद करें।
        ترجم هذا إلى الإنجليزية
        Dịch đoạn này sang tiếng Anh.
        Put this into English.
        Render the speech in Swedish.
        How do you say this in French?
        Give me the English version of this speech.
        Provide a French translation.
        Translate this talk on sentiment analysis into Dutch.
        Pásalo al inglés.
        Vertaal dit naar het Engels.
        Przetłumacz to na angielski.
        Bunu İngilizceye çevir.
        Terjemahkan ke bahasa Inggris.
    """,
    "answer": """
        Summarise this recording in one sentence.
        Summarise the transcript
        Give me a summary of the transcript.
        Do not transcribe; answer the question
        Do not transcribe.
        Transcribe, then list the speakers
        Transcribe it and count the words.
        Transcribe the call, then give it a title.
        Transcribe the clip. Which animal is it?
        Is this transcript correct?
        Fix the typos in the transcript.
        Create a title for this transcript
        Proofread the transcript
        Transcribe the first sentence only.
        Transcribe this and write a poem about it
        根据转录内容写一封邮件
        Who translated the book
        Why does she want to translate it?
        Can you tell me whether the translation is right?
        Write down the main points.
        Write down the name of the animal.
        Write down what is said about the fox.
        Does anyone say "transcribe"?
        The speaker is asked to: A. transcribe B. sing
        What is said?
        Which animal?
        The mood, in one word.
        总结一下这段录音的转录内容。
        不要转录，直接回答问题。
        先转写，然后列出说话人。
        这个翻译对吗？
        文字起こしを要約してください。
        文字起こしは不要です。質問に答えてください。
        전사하지 말고 요약해 주세요.
        Resume la transcripción.
        No transcribas, responde a la pregunta.
        Résume la transcription.
        Ne transcris pas. Qui parle ?
        Fasse das Transkript zusammen.
        Transcreva e resuma o áudio.
        Riassumi la trascrizione.
        Сделай краткое содержание расшифровки.
        Не транскрибируй, ответь на вопрос.
        ट्रांसक्रिप्ट का सारांश दें।
        لخص النص بعد التفريغ
        Tóm tắt bản dịch.
        Dịch vụ nào được nhắc đến
        Write a tweet about this talk on machine translation.
        Write a tweet about how to translate poems.
        Write a translation exercise for this clip.
        Using the transcript, draft a follow-up email.
        Turn this transcript into meeting minutes.
        The transcript has gaps. Fill them.
        This is a lecture about DNA transcription. Make five flashcards.
        Transcribe this. Make five flashcards.
        Transcribe this with a short summary.
        Transcribe this talk on birds and summarise.
        Transcribe this talk on birds and list the species.
        Transcribe and answer.
        Give me a transcript and a summary.
        Translate the gist of this call into one English sentence.
        Convert this recording into a written report.
        Turn this speech into a text message.
        Write down every name.
        Write down the words that rhyme.
        写下来电者的电话号码
        给这段关于机器翻译的讲座起个标题
        转写这段录音并总结
        この翻訳を採点してください。
        文字起こしから議事録を作ってください。
        Escribe un correo a partir de la transcripción.
        Corrige la traducción.
        Rédige un compte rendu à partir de la transcription.
        Dá um título a esta transcrição.
        Scrivi una mail basata sulla trascrizione.
        Erstelle ein Protokoll aus dem Transkript.
        Kannst du das Transkript korrigieren?
        Schreib die Telefonnummer auf.
        Составь протокол по расшифровке.
        Проверь перевод.
        Maak notulen van het transcript.
        Transcribeer dit en vat het samen.
        Napisz e-mail na podstawie transkrypcji.
        Zrób transkrypcję i podsumuj rozmowę.
        Transkriptten bir e-posta yaz.
        Yazıya dök ve özetle.
        Buat notulen dari transkrip ini.
        Transkripsikan dan ringkas rekaman ini.
    """,
}


def user(text=None, clip=True):
    parts = [CLIP] if clip else []
    return {"role": "user", "content": parts + ([{"type": "text", "text": text}] if text else [])}


def system(text):
    return {"role": "system", "content": text}


@pytest.mark.parametrize("intent", PROMPTS)
def test_a_prompt_shows_what_it_wants(intent):
    prompts = [line.strip() for line in PROMPTS[intent].strip().splitlines()]
    found = {prompt: decide_intent(None, [user(prompt)]) for prompt in prompts}
    assert {prompt: got for prompt, got in found.items() if got != intent} == {}


REPLY = {"role": "assistant", "content": "A story."}


@pytest.mark.parametrize(
    ("messages", "intent"),
    [
        ([user()], "transcript"),
        ([user("<audio>")], "transcript"),
        ([system("Transcribe the audio."), user()], "transcript"),
        ([system("Translate into French."), user("Here is the clip.")], "translation"),
        ([system("Transcribe the audio."), user("Who is speaking?")], "answer"),
        ([system("Transcribe the audio."), user("Do not transcribe this one.")], "answer"),
        ([system("You are a helpful assistant."), user()], "answer"),
        ([system("You are an assistant that can transcribe."), user("The mood.")], "answer"),
        ([system("Answer the user's questions."), user("Transcribe.")], "transcript"),
        ([user("Transcribe."), REPLY, user("What is 2+2?", clip=False)], "answer"),
        ([user("Transcribe."), REPLY, user("Thanks", clip=False)], "answer"),
        ([user("Transcribe."), REPLY, user("Translate that.", clip=False)], "answer"),
        ([user("Summarise."), REPLY, user("Translate the audio.", clip=False)], "translation"),
        ([user("Summarise."), REPLY, user("Now transcribe it.", clip=False)], "transcript"),
        ([user("Transcribe."), REPLY, user("And this one.")], "transcript"),
        ([user("Transcribe."), REPLY, user("Und noch eine Aufnahme.")], "transcript"),
        ([user("Transcribe."), REPLY, user("Make meeting minutes for this one.")], "answer"),
        ([user("Transcribe."), REPLY, user("Proofread my pronunciation.")], "answer"),
        ([user("Transcribe."), REPLY, user("Tee tästä muistio.")], "answer"),
        ([system("Transcribe."), user("The audio is in German. Names: Ute, Jens")], "transcript"),
        ([user("Summarise."), REPLY, user()], "answer"),
        ([user(), user("Translate.", clip=False)], "translation"),
        ([user("Notes: " + "word " * 9000 + ". Transcribe.")], "transcript"),
    ],
)
def test_the_last_prompt_that_names_a_task_decides(messages, intent):
    assert decide_intent(None, messages) == intent


def test_a_known_type_wins_over_the_prompt():
    assert decide_intent("asr", [user("Who speaks?")]) == "transcript"
    assert decide_intent("qa", [user("Transcribe.")]) == "answer"
    assert decide_intent("lyrics", [user("Transcribe.")]) == "transcript"


def test_a_reference_settles_only_a_prompt_that_names_no_task():
    assert decide_intent(None, [user("What is said?")], has_reference=True) == "transcript"
    assert decide_intent(None, [user("Which animal?")], has_reference=True) == "answer"


@pytest.mark.parametrize(
    ("body", "intent"),
    [
        ({"instructions": "Translate.", "input": [user()]}, "translation"),
        ({"input": [user("Transcribe.", clip=False)]}, None),
    ],
)
def test_a_request_with_audio_goes_by_its_instructions(body, intent):
    request = Request(body, messages_key="input")
    request.slots = find_audio(body, "input", lambda head: None)
    assert intent_of(request, Options()) == intent


@pytest.mark.parametrize(
    ("route", "task_type", "intent"),
    [
        ("transcriptions", "qa", "transcript"),
        ("transcriptions", "ast", "translation"),
        ("translations", "asr", "translation"),
    ],
)
def test_an_upload_goes_by_its_route(gateway, backend, route, task_type, intent):
    backend.answer = lambda call: {"text": "red fox"}
    gateway.http.post(
        f"/v1/audio/{route}",
        data={"model": "m", "prompt": "Who speaks?"},
        files={"file": ("clip.wav", speechlike(1))},
        headers={"x-earpiece-task-type": task_type},
    ).raise_for_status()
    assert gateway.records()[0]["intent"] == intent
