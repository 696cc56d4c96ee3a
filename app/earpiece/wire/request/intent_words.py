"""The words by which `intent` reads a prompt, as regular expressions in lower case.

Each list has its languages in one order: English; Chinese; Japanese; Korean; Spanish, French,
Portuguese and Italian; German; Russian; Hindi; Arabic; Vietnamese. Accents are ignored, and an
entry in Latin or Cyrillic letters matches only from the start of a word.
"""

RECORDING = (
    r"audio|speech|recording|clip|voice|spoken|utterance",
    r"语音|語音|音频|音頻|音訊|录音|錄音|音声|録音|음성|오디오|녹음",
    r"voz|habla|fala|grabación|gravação|parole|enregistrement|parlato|registrazione",
    r"sprache|aufnahme|gesprochen|речь|аудио|запись|голос",
    r"ऑडियो|भाषण|आवाज़|صوت|كلام|تسجيل|giọng nói|âm thanh|lời nói|ghi âm",
)
_RECORDING = f"(?:{'|'.join(RECORDING)})"
_SAID = r"(?:said|says?|spoken|hear|heard|sung)\b(?! about)"

TRANSCRIPT = (
    r"tran?s[ck]ri|asr\b|stt\b|verbatim|word.for.word|subtitles?\b|dictation|exact words",
    rf"(?:write|type|jot|note|put|take) (?:down|out|up) (?:all |exactly )?(?:the |this )?"
    rf"(?:{_RECORDING}|words|lyrics|dialog|conversation|every|text|content|$)",
    r"(?:write|type) (?:it|this|everything) (?:down|out|up)|repeat after me",
    rf"(?:write|type|jot|repeat|output|print|return)\b.{{0,20}} (?:what|words|everything)\b"
    rf".{{0,30}}{_SAID}",
    rf"repeat (?:back )?(?:the |this )?(?:following )?(?:{_RECORDING}|text|sentence|words)",
    rf"recogni[sz]e (?:the |this )?{_RECORDING}|speech.recognition",
    rf"{_RECORDING}.{{0,30}}\b(?:(?:in)?to|as|an?|en|em|in|zu|в|thành)[ -](?:a |plain )?"
    r"(?:text|writ(?:ten|ing)|testo|текст|văn bản|chữ)",
    r"(?:text|written) (?:version|form) of|(?:write|give me|output) the lyrics(?: of|$)",
    r"(?:output|return|print|write) (?:it|them|the result)\b.{0,20}\btext",
    r"[转轉][录錄写寫]|[听聽][写寫]|逐字|字幕|[转轉成为為]文[字本]|[语語]音(?:识别|識別|辨識)",
    r"(?:识别|識別|辨識)(?:一下|[这這]段|以下|下面的?|[该該])?[中英]?文?(?:[语語]音|音[频頻訊]|[录錄]音)"
    r"(?:[中里]?的?(?:[内內]容|文[字本]))?(?:$|,|:|并)",
    r"[写寫]下.{0,12}(?:[内內]容|[话話])|(?:[话話]|[内內]容)[写寫记記]下[来來]",
    r"文字[起お]こし|文字に[起おし変]|書き[起お]こ|書き取|テキスト(?:化|に)|文字化|転写|音声認識",
    r"전사(?:해|하|를|본|$)|받아 ?[쓰써적]|(?:텍스트|문자|글)로|음성 ?인식|녹취|자막",
    r"retranscri|trascri|transcre[vw]|subtítulos|sous-titr|sottotitol|por escrito|par écrit",
    r"(?:escrib|écri|escrev|scriv)\w* (?:\w+ )?(?:lo que|ce qui?|o que|quello che|ciò che) "
    r"(?:\w+ )?(?:di[ctz]|detto|oye|escuch|entend|ouv|sent)",
    r"verschrift|abschrift|niederschrift|wortlaut|wort für wort|untertitel",
    r"schreib\w* (?:\w+ ){0,3}(?:auf|nieder),? was|das ges(?:agte|prochene) (?:auf|nieder)",
    r"транскри|затранскри|расшифр|дословн|субтитр|распозна\w+ (?:эт\w+ )?(?:речь|аудио|текст)",
    r"(?:за|на)пиши\w*,? (?:всё,? )?(?:что (?:сказано|говор|слыш)|текст (?:из )?(?:аудио|записи))",
    r"ट्रा(?:ं|न्)स्?क्र|प्रतिलेख|लिप्यंतर|लिपिबद्ध|शब्दशः|(?:टेक्स्ट|पाठ) में|(?:कहा|बोला) गया.{0,15}लिख",
    r"ऑडियो को लिख",
    r"اكتب النص",
    r"تفريغ|\bو?فرغ|انسخ|نسخ (?:ال|هذ|نص)|إلى نص|اكتب (?:ما (?:ي?قال|قيل|تسمع)|نص|الكلام)",
    r"chép (?:lại|lời)|phiên âm|gỡ băng|bóc băng|ghi lại (?:lời|nội dung|những gì)|phụ đề",
)

TRANSLATION = (
    r"translat(?:e|ing|ions?)\b|s2tt\b",
    r"翻[译譯訳]|[译譯][成为為]|[英和通]訳|訳し|번역|통역",
    r"tradu(?!ct[eo]u?r|t+or)|übersetz(?!er)|uebersetz|перев(?:ед|ест|од(?!чик))",
    r"अनुवाद|ट्रांसलेट|(?<!م)ترجم",
    r"(?<!giao )(?<!chiến )(?<!đại )dịch\b(?! (?:vụ|bệnh|giả)\b)",
)

# A request for something that needs the whole clip.
ANSWER = (
    r"summar|tl;?dr|(?:main|key) (?:point|idea|topic|takeaway)|action items|sentiment|gist\b",
    r"(?:^|[,:] ?|(?:and|please|also|(?<!sure )to|you|just|only|now|first|briefly) )"
    r"(?:list|name|count|rate"
    r"|explain|describe|identify|classify|analy[sz]e|compare|evaluate|assess|judge|grade|score"
    r"|check|verify|review|choose|pick|select|decide|determine|guess|solve|find|outline|recap"
    r"|suggest|extract(?! the (?:text|words))|(?:say|tell (?:me|us)) (?:if|wh|how|about|the)\w*"
    r"|(?:answer|reply|respond)(?! (?:only|with|in|just|using|format)|:))\b",
    r"^(?:who|whose|why|which|where|how|what(?!(?: is|'s) the (?:\w+ )?trans))\b",
    r"^(?:is|are|was|were|does|did) (?:th\w+|it|he|she)\b|yes or no|true or false",
    r"and (?:give|write|create|make|draft|generate|provide|tell)\b"
    r"(?!.*(?:text|word|trans|time|only|\bout\b|down|sure|digit|number|punctuat|said|hear|what))",
    r"trans(?:cribe|late) (?:only |just )?(?:the )?(?:first|second|last|final|opening)\b",
    r"[总總][结結]|摘要|概[括述]|[归歸][纳納]|要[点點]|回答|解[释釋]|描述|分析|列[出举舉]|判[断斷]|分[类類]|[评評][价價估]",
    r"要約|まとめ|答え|説明|挙げ|リスト|教えて|評価|요약|답해|답하|답변해|설명|분석|나열|분류|평가|알려",
    r"resum|riassu|sintetiz|respond[ae]|contesta|répond|rispond|expli[cq][aue]\w?z?\b|spiega",
    r"describ[ae]\b.{0,3}(?:el|la|lo)|décri|descrev|descriv|anali[zs]+[ae]|analyse[rz]",
    r"enum[eè]r|list(?:e|ez|a)\b|elenc|identifi(?:[cq]|e\b|ez)|clas+ifi[cq]|dime\b|dis-moi|dimmi",
    r"zusammenfass|zusammenzufass|fass(?:e|en|t)?\b.*zusammen|beantwort|erklär|beschreib|nenne",
    r"analysier|bewert|резюм|кратк|перескаж|суммир|итог|ответь|объясн|опиши|перечисл|назови",
    r"определи|проанализ|оцени",
    r"सारांश|संक्षेप|संक्षिप्त|उत्तर|जवाब|समझा|वर्णन|सूची|बता|विश्लेषण",
    r"لخص|تلخيص|\bو?أجب|اشرح|\bو?صف\b|اذكر|حلل|حدد",
    r"tóm tắt|tóm lược|trả lời|giải thích|mô tả|liệt kê|phân tích|cho (?:tôi )?biết",
)

# These make a question a request: "Can you transcribe this?"
POLITE = (
    r"(?:can|could|would|will) (?:you|i (?:get|have))|may i|please|^what(?: is|'s) the",
    r"^(?:transcribe|translate)\b|能|可以|可否|[请請](?![问問])|[帮幫]|麻[烦煩]",
    r"くださ|もらえ|くれ|いただけ|頂け|できます|お願い|주[시세실]|줄 ?[수래]|줘",
    r"puede|podría|peux|pouvez|pourr|pode|puoi|può|potre|kannst|könn|würde",
    r"може|могли|мог бы|можно|सकत|देंगे|कृपया|يمكن|تستطيع|ممكن|có thể|giúp",
)

# What follows one of these in its clause is not asked for.
NEGATION_BEFORE = (
    r"(?:not|don'?t|\w+n't(?! you)|never|no|without|avoid|skip|instead of|rather than)\b",
    r"不要(?!です|$)|不用|不需|不必|[无無]需|[请請]?勿|(?<![识区分特类性级])别|不(?=翻|[转轉总總解做加])",
    r"(?:sin|ne|sans|pas de|não|sem|non|senza|ohne|nicht|kein\w*|не|без)\b|n'",
    r"\bو?(?:لا|دون|بدون)\b|(?:đừng|không)\b",
)
# What precedes one of these in its clause is not asked for.
NEGATION_AFTER = (
    r"ないで|せず|ずに|[はも]不要|不要です|なしで|ではなく|必要は?(?:ありません|ない)",
    r"지 ?[말마않]|없이|말고",
    r"nicht(?= ?(?:,|$))|(?<= )(?:मत|न|नहीं)(?= |$)|(?:के|किए) बिना",
)
# These end a negation.
AND = (r"(?:and|but|just|only|y|e|et|und|sondern|nur|mais|mas|ma|pero|sino|и|а|và|chỉ)\b|只|直接",)
OR = (r"(?:n?or|o|ou|ni|nem|oder|или|hoặc)\b",)

# These open a further step: "Transcribe, then give it a title."
THEN = (
    r"(?:then|afterwards?|after that|luego|después|puis|ensuite|depois|poi|dann|danach)\b",
    r"anschliessend|затем|потом|然[后後]|之[后後]|それから|その後",
    r"그런 다음|그 ?다음|फिर|\bثم\b|sau đó",
)
# A sentence that opens so says how to do the task in some case, and sets no task of its own.
CONDITION = (r"(?:if|when|whenever|si|se|wenn|falls|если|nếu)\b|如果|若|もし|만약|यदि|अगर|إذا",)

# Text that speaks of a task without asking for it.
MENTION = (
    # "Proofread the transcript", but not "Give me the transcript".
    r"(?!(?:give|me|us|provide|output|return|write|down|out|print|show|send|generate|produce|create"
    r"|make|do|get|have|need|want|like|only|just|but|with|is|s)\b)\w+ (?:the|this|that|your|my) "
    r"(?:\w+(?:'s)? )?(?:transcript|translation)\w*|(?:transcript|translation) an?\b",
    r"(?:根据|根據|基于|基於)\w{0,4}(?:[转轉][录錄写寫]|翻[译譯])|text message",
    r"(?:that|who|you) can\b.*|(?:able to|capable of)\b.*",
)
