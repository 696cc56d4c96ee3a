"""The words by which `intent` reads a prompt, as regular expressions in lower case.

Each list has its languages in one order: English; Chinese; Japanese; Korean; Spanish, French,
Portuguese and Italian; German; Russian; Hindi; Arabic; Vietnamese; Dutch, Polish, Turkish and
Indonesian. Accents are ignored, and an entry in Latin or Cyrillic letters matches only from the
start of a word. A list that is one string holds whole words.
"""

from earpiece.wire.languages import LANGUAGE_NAMES

RECORDING = (
    r"audio|speech|recording|clip|voice|spoken|utterance",
    r"语音|語音|音频|音頻|音訊|录音|錄音|音声|録音|음성|오디오|녹음",
    r"voz|habla|fala|grabación|gravação|parole|enregistrement|parlato|registrazione",
    r"sprache|aufnahme|gesprochen|речь|аудио|запись|голос",
    r"ऑडियो|भाषण|आवाज़|صوت|كلام|تسجيل|giọng nói|âm thanh|lời nói|ghi âm",
    r"opname|spraak|nagrani|mow[aęy]\b|ses\b|kay[ıd][tı]|konuşma|rekaman|suara|ucapan",
)
_RECORDING = f"(?:{'|'.join(RECORDING)})"
_SAID = r"(?:said|says?|spoken|hear|heard|sung)\b(?! about)"
_LANGUAGE = f"(?:{'|'.join(LANGUAGE_NAMES)})"
# The object ends here: "write down the words", but not "the words that rhyme".
_ENDS = (
    r"(?=\W*$|:| (?:in|of|from|as|to|into|for|with|exactly|verbatim|word|please|clip|file|content"
    rf"|(?:\w+ ){{0,3}}{_SAID}))"
)
# An English noun before another only describes it: "a translation exercise".
_IS_HEAD = (
    r"\b(?! (?!(?:of|on|for|from|in|into|to|with|as|so|that|only|please|now|here|d[eu]|des|en|mot"
    r"|compl|exact|int[eé]gr|fid[eè]l|litt|engine|system|service|assistant|model|tool))\w)"
)

# Verbs, which ask for their task wherever they stand. In a language whose verb is a noun plus "do",
# both are needed.
TRANSCRIBE = (
    r"tran?scrib(?:e|ing)\b|(?:verbatim|word.for.word|exact words)(?!.* about)|subtitle th",
    rf"(?:write|type|jot|note|put|take) (?:down|out|up)(?: all| exactly)?(?: the| this)?(?: \w+)??"
    rf"(?: (?:{_RECORDING}|(?:every )?words?|lyrics|dialog\w*|conversation|everything|text|content)"
    rf"{_ENDS}|(?<=down|.out|..up)$)",
    r"(?:write|type) (?:it|this|everything) (?:down|out|up)|repeat after me",
    rf"(?:write|type|jot|repeat|output|print|return)\b.{{0,20}} (?:what|words|everything)\b"
    rf".{{0,30}}{_SAID}",
    rf"repeat (?:back )?(?:the |this )?(?:following )?(?:{_RECORDING}|text|sentence|words)",
    rf"recogni[sz]e (?:the |this )?{_RECORDING}{_ENDS}",
    rf"(?:перев\w+ (?:\w+ )?)?{_RECORDING}.{{0,30}}"
    r"\b(?:(?:in)?to|as|an?|en|em|in|zu|в|thành|naar|na|ke|menjadi)[ -](?:a |plain )?"
    r"(?:te(?:x|ks)t[eo]?\b(?! message)|teks\b|writing|written (?:form|text|word)|testo|текст"
    r"|văn bản|chữ|tulisan)",
    r"(?:write|give me|output|provide) the (?:lyrics|text)(?: of|$)",
    r"(?:output|return|print|write) (?:it|them|the result)\b.{0,20}\btext",
    r"(?:[转轉][录錄写寫]|[听聽][写寫]|[语語]音(?:识别|識別|辨識))(?!的"
    r"|(?:[内內]容|文[本字]|稿|[结結]果).)",
    r"逐字(?!稿.)|字幕$|[转轉成为為]文[字本]",
    r"(?:识别|識別|辨識)(?:一下|[这這]段|以下|下面的?|[该該])?[中英]?文?(?:[语語]音|音[频頻訊]"
    r"|[录錄]音)"
    r"(?:[中里]?的?(?:[内內]容|文[字本]))?(?:$|:)",
    rf"[写寫]下.{{0,8}}(?:[说說讲講]|[听聽]到|{_RECORDING}[中里]?)的?(?:所有|全部)?(?:[内內]容"
    rf"|[话話])$"
    r"|(?:[话話]|[内內]容)[写寫记記]下[来來]",
    r"(?:文字[起お]こし|書き[起お]こし|テキスト化|文字化|転写|音声認識)を?(?:し[てな]|する|お願"
    r"|作|くださ|$)",
    r"文字に[起おし変]|書き[起お]こ(?:して|せ|す)|書き取[っり]|テキストに",
    r"(?:전사|음성 ?인식|녹취록?|자막)[을를]? ?(?:해|하|만들|작성|생성|부탁|$)|받아 ?[쓰써적]",
    r"(?:텍스트|문자|글)로",
    r"(?:re)?tran?scri(?:b[aei]|v[aeio]|s\b|re\b)|transcre[vw]|sbobin[ae]|degrav[ae]r?\b",
    r"(?:p[oó]n|pas|met)\w* .{0,30}(?:por escrito|par écrit|per iscritto)",
    r"(?:mot (?:pour|à) mot|palabra por palabra|palavra por palavra|parola per parola)(?!.* s[ou])",
    r"(?:escrib|écri|escrev|scriv)\w* (?:\w+ ){0,2}(?:lo que|ce qui?|o que|quello che|ciò che)[ ']"
    r"(?:\w+ ){0,2}(?:di[ctz]|detto|oye|escuch|entend|ouv|sent)(?!.* (?:sobre|sur|su)\b)",
    r"transkribier|verschrift(?!\w*ung)|ab(?:zu)?(?:tippen|schreiben)|tipp\w* .{0,40}\bab$",
    r"wort für wort",
    r"schreib\w* (?:\w+ ){0,3}(?:auf|nieder),? was|das ges(?:agte|prochene) (?:auf|nieder)",
    r"(?:eine?|een) (?:\w+ )?(?:trans[ck]ript\w*|abschrift) (?:(?:d|v[ao]n)\w* (?:\w+ ){1,2})?"
    r"(?:erstell|anfertig|mach|geb|maken|geven)",
    r"(?:за)?транскрибир|расшифр(?:уй|овать|овыва)|дословно",
    r"распозна\w+ (?:эт\w+ )?(?:речь|аудио|текст)",
    r"(?:за|на)пиши\w*,? (?:всё,? )?(?:что (?:сказано|говор|слыш)|текст (?:из )?(?:аудио|записи))",
    r"(?:ट्रा(?:ं|न्)स्?क्र|प्रतिलेख|लिप्यंतर|लिपिबद्ध)\S* (?:कर|कीज|दे|दीज|बना|लिख)|शब्दशः",
    r"(?:टेक्स्ट|पाठ|लिखित रूप) में|(?:कहा|बोला) गया.{0,15}लिख|ऑडियो को लिख",
    r"\b[وب]?تفريغ|\bو?فرغ|انسخ|نسخ (?:ال|هذ|نص)|إلى نص",
    r"اكتب (?:ما (?:ي?قال|قيل|تسمع)|(?:ال)?نص|الكلام)",
    r"chép (?:lại|lời)|(?<!bản )(?:phiên âm|gỡ băng|bóc băng)|ghi lại (?:lời|nội dung|những gì)",
    r"uit(?:te)?(?:typen|schrijven)|(?:typ|schrijf) (?:dit|het|alles|de\w* \w+) (?:\w+ )?uit$",
    r"schrijf (?:\w+ )?op wat (?:\w+ ){0,3}(?:gezegd|hoort|zegt)|woord voor woord",
    rf"(?:prze)?transkryb|(?:s|prze|za)pis(?:z|ać),? (?:t\w+,? )?(?:{_RECORDING}"
    rf"|(?:wszystko,? )?co )|słowo w słowo",
    r"(?:yazıya|metne) (?:dök|çevir|dönüştür|aktar|geçir)",
    r"(?:deşifre|transkri[bp]\w*) (?:e[td]|çıkar|oluştur|yap|ver)",
    r"kelimesi kelimesine|söylenenleri yaz",
    r"(?:men|di)?transkrip(?:si)?kan|mentranskrip",
    r"(?:tulis|ketik)\w* (?:\w+ )?(?:apa )?yang di(?:kata|ucap)",
)
TRANSLATE = (
    r"translat(?:e|ing)\b",
    r"(?:put|render|turn|convert|say|rewrite|interpret) (?:it|th\w+|everything|what)(?: \w+){0,3}?"
    rf" in(?:to)? {_LANGUAGE}\b",
    r"(?<!机器)(?<!機器)(?:翻[译譯]|[译譯][成为為])(?!的|[质質]量|[内內]容.|[结結]果|[员員])",
    r"[翻英和通]訳を?(?:し[てな]|する|お願|作|くださ|$)|訳し|[번통]역[을를]? ?(?:해|하|부탁|$)",
    r"tradu(?:[cz][aeio](?!ao|oes|on)|is|ir|rre|zc)",
    r"(?:p[aá]sa|pon|met|pass)\w*(?:[ -]\w+){0,2} (?:al|en|in|para o) (?:ingl[eé]s|anglais)",
    r"(?:ü|ue)bersetz(?:e|en|t)?\b|перев(?:еди|ести|оди)",
    r"(?:अनुवाद|ट्रांसलेट) (?:कर|कीज|दे|दीज)|\b[وب]?ترجم",
    r"(?<!giao )(?<!chiến )(?<!đại )(?<!bản )dịch\b(?! (?:vụ|bệnh|giả)\b)",
    r"vertaal\b|vertalen|(?:prze)?tłumacz(?:yć)?\b|tercüme e[td]",
    r"çevir(?:in|iniz|ir|ebilir)?\b|(?:men|di|t)erjemahkan",
)

# Nouns, which may also name what a task works on. Where nouns have cases, these are an object's.
TRANSCRIPT = (
    rf"(?:transcript(?:ion)?s?|subtitles|dictation|asr|stt|speech.recognition){_IS_HEAD}",
    r"(?:text|written) (?:version|form)(?= of)|transcriber\b",
    r"(?:re)?tran?scri(?:pción|ção|zione)|retranscription|degravação|subtítulos|sous-titres",
    r"sottotitoli",
    r"transkript(?:ion)?\b|abschrift|niederschrift|wortlaut|untertitel\b|verschriftlichung",
    r"транскри(?:пци[яю]|баци[яю]|пт)\b|расшифровк[ау]|субтитры|bản (?:phiên âm|gỡ băng)|phụ đề",
    r"transcriptie\b|ondertitels|transkrypcj[aę]|napisy|transkrip(?:si)?\b",
)
TRANSLATION = (
    rf"(?:translations?|s2tt){_IS_HEAD}|{_LANGUAGE} (?:version|rendering)",
    r"tradu(?:cción|ction|ção|zione)\b|übersetzung\b|перевод\b|bản dịch",
    r"vertaling\b|tłumaczenie|terjemahan\b",
)
# Any word for either task, also where it is not asked for.
MENTION = (
    r"(?:re)?tran?s[ck]r[iey]|translat(?:e|i)|tradu[cz]|übersetzung|транскри|расшифр|перевод\b",
    r"[转轉][录錄写寫]|翻[译譯訳]|文字[起お]こし|書き[起お]こ|전사|번역|vertaling|tłumaczeni",
    r"terjemah",
)

# What one of these takes as its object is asked for.
GIVE = (
    r"give|provide|output|return|write(?: down| out| up)?|type(?: out| up)?|print|show|send",
    r"generate",
    r"produce|create|make|prepare|do|perform|run|get|have|(?:need|want|like|task)(?: is)?",
    r"what(?: is|'s)",
    r"(?:reply|respond|answer|help me) with|contain|you are|act as",
    r"(?:d[ae]-?me|haz|haga|hacer|dar|genera|crea|escrib[ae]|proporciona)r?(?:me)?|necesito|quiero",
    r"(?:donne|génère|crée|rédige|écri[sv]e?|fourni\w+)[rz]?|fai(?:s|tes|re)?|veux|voudrais",
    r"besoin d[e']",
    r"faça|faz(?:er)?|gere|crie|forneça|preciso d[aeo]|quero|dammi|fammi|fare|scrivi|voglio",
    r"vorrei|serve",
    r"gib|(?:erstell|mach|schreib|liefer|erzeug|fertig|geb|brauch|möcht)(?:e|en)?",
    r"(?:сделай|дай|создай|напиши|составь|подготовь|выведи)(?:те)?|сделать|нуж(?:на|ен|ны)|tạo",
    r"cho|cần",
    r"geef|maak|schrijf|wil|zrób|zrobić|daj|podaj|przygotuj|stwórz|sporządź|potrzebuję|proszę o",
    r"(?:mem)?(?:buat|beri|tulis)(?:kan|lah)?|butuh|minta",
)
DETERMINERS = """a an the this that these your my its el la los las un una este esta le les l une ce
    cet cette o os um uma il lo gli questo questa der die das dem den des ein eine einen einem einer
    diese[rsmn]? de het een dit deze sebuah"""
PREPOSITIONS = """of on about from for in into to with by using including against de del d du sur
    sobre en para pour con avec com da do dos di della dalla sulla nella alla su per aus von vom
    zu zum zur über mit für anhand по из о об на для к с từ van uit over voor op naar met z ze na
    dla dari untuk tentang berdasarkan ke"""
# These may stand around a noun that is asked for: "Just the full transcript, please."
MODIFIERS = rf"""me us moi mir uns sie мне mi tôi saya please only just but now full complete exact
    accurate verbatim plain clean audio speech {_LANGUAGE} complet[ao] bitte vollständige[sn]?
    пожалуйста полная graag tolong"""

# In the rest of a clause, these words describe the clip: "Transcribe this talk on key points."
TOPIC = (
    r"(?:about|on|regarding|titled|called|so(?= that| i| we)|sobre|sur|su(?:l|ll\w)?|über"
    r"|zum thema)\b",
    r"(?:об?|про|nói về|over|na temat|tentang|mengenai)\b",
)
THIS = (r"(?:this|these|my|our|est[ae]|ce|cet|cette|quest[ao]|diese[sn]?|эт\w+|deze|dit)\b|[这這]",)

# A request for something that needs the whole clip.
ANSWER = (
    r"summar|tl;?dr|(?:main|key) (?:point|idea|topic|takeaway)|action items|sentiment|gist\b",
    r"(?:^|[,:] ?|(?:and|please|also|(?<!sure )to|you|just|only|now|first|briefly) )"
    r"(?:list|name|count|rate"
    r"|explain|describe|identify(?! (?:each|every) speaker)|classify|analy[sz]e|compare|evaluate"
    r"|assess|judge|grade|score"
    r"|check|verify|review|choose|pick|select|decide|determine|guess|solve|find|outline|recap"
    r"|suggest|extract(?! the (?:text|words))|(?:say|tell (?:me|us)) (?:if|wh|how|about|the)\w*"
    r"|(?:answer|reply|respond)(?! (?:only|with|in|just|using|format)|:))\b",
    r"^(?:and )?(?:who|whose|why|which|where|how(?! (?:do|would) you say)"
    r"|what(?!(?: is|'s) the (?:\w+ )?trans| (?:i|we)(?:'d| would| really)? (?:need|want|like)))\b",
    r"^(?:is|are|was|were|does|did) (?:th\w+|it|he|she)\b|yes or no|true or false",
    r"trans(?:cribe|late) (?:only |just )?(?:the )?(?:first|second|last|final|opening)\b",
    r"[总總][结結]|摘要|概[括述]|[归歸][纳納]|要[点點]|回答|解[释釋]|描述|分析|列[出举舉]",
    r"判[断斷]|分[类類]|[评評][价價估]",
    r"要約|まとめ|答え|説明|挙げ|リスト|教えて|評価|요약|답해|답하|답변해|설명|분석|나열|분류",
    r"평가|알려",
    r"resum|riassu|sintetiz|respond[ae]|contesta|répond|rispond|expli[cq][aue]\w?z?\b|spiega",
    r"describ[ae]\b.{0,3}(?:el|la|lo)|décri|descrev|descriv|anali[zs]+[ae]|analyse[rz]",
    r"enum[eè]r|list(?:e|ez|a)\b|elenc|identifi(?:[cq]|e\b|ez)|clas+ifi[cq]|dime\b|dis-moi|dimmi",
    r"zusammenfass|zusammenzufass|fass(?:e|en|t)?\b.*zusammen|beantwort|erklär|beschreib|nenne",
    r"analysier|bewert|резюм|кратк|перескаж|суммир|итог|ответь|объясн|опиши|перечисл|назови",
    r"определи|проанализ|оцени",
    r"सारांश|संक्षेप|संक्षिप्त|उत्तर|जवाब|समझा|वर्णन|सूची|बता|विश्लेषण",
    r"لخص|تلخيص|\bو?أجب|اشرح|\bو?صف\b|اذكر|حلل|حدد",
    r"tóm tắt|tóm lược|trả lời|giải thích|mô tả|liệt kê|phân tích|cho (?:tôi )?biết",
    r"samenvat|samen te vat|vat\b.*samen|beantwoord|leg\b.*uit$|beschrijf|noem\b|beoordeel",
    r"stre[sś][cz]|podsum|odpowiedz\b|wyjaśnij|opisz|wymień|oceń|(?:prze)?analizuj",
    r"özet|cevapla|yanıtla|açıkla|listele|değerlendir|analiz e",
    r"(?:me)?r[ai]ng?k[au][sm]|jawab(?:lah)?\b|jelaskan|sebutkan",
)
# A clause that opens so asks for some other piece of work, unless it is about the text's form.
LEAD_INS = "and also please now just can could you i we y et e und bitte и en"
OTHER_WORK = (
    r"(?:give|write|create|make|draft|compose|generate|provide|produce|prepare|tell|turn"
    r"|haz|escribe|redacta|crea|fais|écris|rédige|faça|escreva|scrivi|erstelle?|schreibe?|составь"
    r"|напиши|сделай|maak|schrijf|napisz|zrób"
    r"|buat(?:kan)?)(?= +\w)(?! it\b(?! an?\b| into))(?!.*\b(?:te[xk]s?t|word|trans|time|only"
    r"|out\b|down|sure|digit|n[uo]m[be]|punctuat|said|hear|what|everything|speakers|each|every|line"
    r"|paragraph|format|json|srt|vtt|in\b|as\b|output|result|answer|response|best"
    r"|cifra|chiffre|ziffer|zahl|числ|цифр|cijfer|liczb|angka|nur|solo|apenas|seulement|только))",
)

# These make a question a request: "Can you transcribe this?"
POLITE = (
    r"(?:can|could|would|will) (?:you|i (?:get|have))|may i|please|^what(?: is|'s) the|you say",
    r"^(?:transcribe|translate)\b|能|可以|可否|[请請](?![问問])|[帮幫]|麻[烦煩]",
    r"くださ|もらえ|くれ|いただけ|頂け|できます|お願い|주[시세실]|줄 ?[수래]|줘",
    r"puede|podría|peux|pouvez|pourr|pode|puoi|può|potre|kannst|könn|würde",
    r"може|могли|мог бы|можно|सकत|देंगे|कृपया|يمكن|تستطيع|ممكن|có thể|giúp",
    r"k[au]n (?:je|jij|u)|kunt|wil je|zou|możesz|mógłbyś|mogłabyś|m[ıiu]s[ıiu]n|bisa|dapatkah",
    r"tolong",
)

# What follows one of these in its clause is not asked for.
NEGATION_BEFORE = (
    r"(?:not|don'?t|\w+n't(?! you)|never|no|without|avoid|skip|instead of|rather than)\b",
    r"不要(?!です|$)|不用|不需|不必|[无無]需|[请請]?勿|(?<![识区分特类性级])别",
    r"不(?=翻|[转轉总總解做加])",
    r"(?:sin|ne|sans|pas de|não|sem|non|senza|ohne|nicht|kein\w*|не|без)\b|n'",
    r"\bو?(?:لا|دون|بدون)\b|(?:đừng|không)\b",
    r"(?:niet|geen|zonder|nie|bez|jangan|tanpa|tidak)\b",
)
# What precedes one of these in its clause is not asked for.
NEGATION_AFTER = (
    r"ないで|せず|ずに|[はも]不要|不要です|なしで|ではなく|必要は?(?:ありません|ない)",
    r"지 ?[말마않]|없이|말고",
    r"nicht(?= ?(?:,|$))|(?<= )(?:मत|न|नहीं)(?= |$)|(?:के|किए) बिना",
    r"niet(?= ?(?:,|$))|(?:özetle|çevir|et|yap|dök|ekle)m[ae](?:y[ıi]n|d[ae]n)?\b",
)
# These end a negation.
AND = (r"(?:and|but|just|only|y|e|et|und|sondern|nur|mais|mas|ma|pero|sino|и|а|và|chỉ)\b|只|直接",)
OR = (r"(?:n?or|o|ou|ni|nem|oder|или|hoặc)\b",)

# These open another clause.
ALSO = (
    r"(?:and(?! (?:accurate|complete|exact|faithful) )|plus|as well as|followed by|with(?= an? )"
    r"|y|et|e|und|sowie|и|và|en(?! ingl| angl| text)"
    r"|i(?= \w+(?:sz|j|ść|ień)\b)|oraz|ve|dan|serta)\b(?= )|[并並]|以及",
)
# These open a further step: "Transcribe, then give it a title."
THEN = (
    r"(?:then|afterwards?|after that|luego|después|puis|ensuite|depois|poi|dann|danach)\b",
    r"anschliessend|затем|потом|然[后後]|之[后後]|それから|その後",
    r"그런 다음|그 ?다음|फिर|\bثم\b|sau đó",
    r"(?:daarna|vervolgens|potem|następnie|sonra|ardından|lalu|kemudian)\b",
)
# A sentence that opens so says how to do the task in some case, and sets no task of its own.
CONDITION = (
    r"(?:if|when|whenever|si|se|wenn|falls|если|nếu|jeśli|jeżeli|eğer|jika)\b|如果|若|もし|만약",
    r"यदि|अगर|إذا",
)

# Text that names a task without asking for it: an ability, or a topic that precedes its noun.
ASIDE = (
    r"(?:that|who|you) can\b.*|(?:able to|capable of)\b.*",
    r"(?:根据|根據|基于|基於|[用从從](?=[转轉翻]))\w{0,4}(?:[转轉][录錄写寫]|翻[译譯])",
    r"[关關][于於]\w{1,20}?的",
    r"^[^,、]{1,30}(?:についての|に関する|에 [대관]한|hakkındaki|ile ilgili)",
)

# A prompt that has only these words hands over a clip, and sets no task of its own.
HAND_OVER_WORDS = """and here is it s you go one ones too also next another second third last new
    now again same for with please ok okay thanks thank hi hello file part attached continue
    y otro otra aquí está siguiente et voici voilà celui celle ci suivant e ecco outro aqui
    und hier ist noch nächste auch и вот ещё эт[ао]т? en nog volgende i jeszcze to oto bu da ve
    ini dan lagi [还還]有 [这這][个個段是] 下一[个個段] [继繼][续續] これも 次 이것도 다음"""
STATEMENT = (
    r"(?:here|this|it|the (?:next )?(?:audio|clip|recording|language|speakers?))(?: is| are|'s) ",
    r"aquí (?:está|tienes)|voici|hier (?:ist|is)\b|ecco|вот",
)
