"""The phrases with which a reply states, rules out or hedges an answer, by their role.

A role is one character, so that `reading.py` can match a reply's shape with short patterns. Each
list has a line or more for English, then for the Romance languages and German, and then for
Russian, Vietnamese, Arabic, Hindi, Chinese, Japanese and Korean. Dutch, Polish, Turkish, Indonesian
and Swedish have a table of their own.
"""

import re

ANSWER, CHOOSE, RIGHT, IS, OPTION, FILLER = "a", "c", "r", "=", "l", "f"
NOT, WITHOUT, WRONG = "n", "p", "x"
OR, AND, MAYBE, WOULD, IF, CANNOT_TELL = "o", "&", "h", "d", "i", "k"
BECAUSE, SO, CORRECTION, REPORTED = "b", "s", "u", "t"

_PHRASES = {
    ANSWER: """answer, ans, correct answer, right answer, best answer, my choice, final choice,
        my pick, my guess, best guess, conclusion, prediction, solution, result, verdict,
        respuesta, réponse, resposta, risposta, antwort, lösung, mi elección, mon choix,
        minha escolha, mia scelta, meine wahl, conclusión, conclusão, conclusione, fazit,
        відповідь, คำตอบ,
        ответ, ответом, мой выбор, вывод, đáp án, câu trả lời, trả lời,
        الإجابة, الاجابة, إجابة, إجابتي, الجواب, جواب, فالإجابة, فالجواب, والإجابة, उत्तर, जवाब,
        答案, 回答, 答, 结论, 結論, 答え, 解答, こたえ, 정답, 답, 답변, 결론""",
    CHOOSE: """choose, chose, pick, select, go with, going with, go for, opt for, i say, settle on,
        i would say, lean towards,
        elijo, escojo, choisis, escolho, scelgo, wähle, entscheide mich für, me quedo con,
        выбираю, chọn, أختار, اختار, चुनता, चुनती, चुनूंगा,
        选, 选择, 選, 選擇, 故选, 選びます, 選択します, 선택, 고르겠""",
    RIGHT: """correct, is right, right one, right option, right choice, best option, best choice,
        best match, best fit, fits best, fits, matches, ✓, ✔, ✅,
        correcta, correcto, correcte, bonne option, correta, correto, a correta, certa, corretta,
        corretto, giusta, esatta, richtig, richtige, korrekt, korrekte,
        правильный, правильно, верный, верно, верен, đúng, chính xác, صحيح, صحيحة, الصحيح, الصحيحة,
        सही, 正确, 正確, 对的, 正解, 正しい, 맞습니다, 맞다, 옳은""",
    IS: """is, are, was, be, 's, =, →, must be, should be, has to be, will be, seems,
        appears, remains, sounds like, i hear, i heard, leaves, to be,
        es, son, sería, est, c'est, sont, serait, é, são, seria, há, è, sono, sarebbe, ist, sind,
        lautet, wäre, это, является, будет, là, هي, هو, है, हैं, होगा,
        是, 为, 為, は, です, である, でしょう, 은, 는, 입니다, 이다, 예요, 에요, คือ, слышно""",
    OPTION: """option, choice, letter, alternative, answer choices, answer options, each answer,
        opción, letra, choix, lettre, opção,
        alternativa, opzione, lettera, scelta, buchstabe, вариант, буква, phương án, lựa chọn,
        الخيار, خيار, विकल्प, 选项, 選項, 選択肢, 보기, 선택지, 옵션, 번""",
    # These change nothing. Some only look like a negation, or hold a word with another role.
    FILLER: """a, an, the, it, this, that, there, i, we, my, 'd, 'll, 'm, am, think, believe, final,
        clearly, definitely, certainly, obviously, probably, likely, most, indeed, really, just,
        simply, then, here, either, both, still, exactly, about, to, as well as,
        no doubt, not doubt, without doubt, without a doubt, no question, not only, none other than,
        nothing but, cannot be wrong, not wrong, if i had to, if i have to, if i must, i suppose,
        if i am not mistaken, if i'm not mistaken,
        el, la, le, les, l', un, una, une, um, uma, il, lo, der, die, das, ein, eine, einen, ne, mi,
        finale, definitiva, endgültige, eindeutig, claramente, clairement, chiaramente,
        sin duda, no hay duda, sans doute, sans aucun doute, aucun doute, sem dúvida, não há dúvida,
        senza dubbio, ohne zweifel, kein zweifel, no áudio, без сомнения, بلا شك, لا شك,
        không nghi ngờ, कोई शक नहीं,
        毫无疑问, 无疑, 没错, 不错, 应该, 应, 就, 的, 我, 这, 了, 項, 项, 間違いなく, 間違いない,
        間違いありません, が, を, で, と, だ, 思います, 이, 가, 을, 를, 틀림없""",
    # It rules out the option that follows in its clause, or else the one just before it.
    NOT: """not, cannot, never, hardly, rule out, ruled out, rules out, ruling out, eliminate,
        eliminated, exclude, excluded, reject, unlikely, doubt, wrong answer, incorrect answer,
        no es, no son, no puede, no parece, no creo, no se, no hay, tampoco, descarto,
        n'est, pas, não, non, nicht,
        не, нельзя, không, không phải, chẳng, ليس, ليست, وليس, وليست,
        不, 不是, 不像, 不会, 不可能, 不能, 并非, 並非, 没, 没有, 沒有, 排除, ไม่ใช่""",
    # It rules out only the option that follows.
    WITHOUT: """no, nope, none, nothing, neither, without, rather than, instead of, unlike, except,
        other than, anything but, as opposed to, compared to, more than, less than, fewer than,
        more likely than, likelier than, more probable than, more plausible than, better than,
        better fit than, better match than, better answer than,
        at least, at most, up to, sin, ningún, ninguna, en vez de, en lugar de, sans, aucun, aucune,
        plutôt que, au lieu de, sem, nenhum, nenhuma, em vez de, senza, nessun, nessuna, invece di,
        anziché, kein, keine, keinen, keinesfalls, nein, ohne, weder, statt, anstatt,
        нет, без, вместо, thay vì, لا, بدون, بدلا من, غير, न, न कि, 而非, 除了""",
    # It rules out the option before it.
    WRONG: """wrong, incorrect, false, impossible, is out, not correct, not right, ✗, ✘, ❌,
        less likely, less probable, less plausible, worse,
        incorrecta, incorrecto, falsa, incorrecte, faux, fausse, incorreta, incorreto, errada,
        errado, sbagliata, sbagliato, errata, falsch, scheidet aus, ausgeschlossen,
        неверно, неверный, неверен, неправильно, неправильный, исключен, sai,
        خطأ, خاطئ, خاطئة, غير صحيح, غير صحيحة, नहीं, गलत, ग़लत,
        错, 錯, 错误, 錯誤, 不对, 不對, 不正确, 不正確, ではない, ではなく, ではありません,
        ではなさ, でもない, でもなく, でもありません, じゃない, じゃなく, じゃありません,
        ません, 違います, 違う, 間違い, 誤り, 不正解,
        아니, 아닙, 아닌, 아님, 아닐, 아냐, 않, 없, 틀, 오답""",
    OR: """or, nor, and/or, versus, vs, /, |, ~, o, ó, ou, ni, nem, oppure, né, oder, или, либо, ни,
        hoặc, hay, أو, او, أم, ولا, या, अथवा,
        或, 或者, 或是, 还是, 還是, か, または, 又は, もしくは, あるいは,
        또는, 혹은, 이나, 나, 아니면, no more likely than, no better than, as likely as""",
    AND: "and, &, +, y, et, e, und, и, và, و, और, 和, 与, 與, 及, 와, 과, 그리고",
    MAYBE: """maybe, perhaps, possibly, possible, plausible, could, might, may, also, too, equally,
        quizá, quizás, tal vez, podría, también, peut être, pourrait, aussi, talvez, também,
        forse, potrebbe, anche, vielleicht, könnte, auch, möglich,
        возможно, может, также, тоже, có thể, cũng, ربما, أيضا, शायद, भी,
        可能, 也许, 或许, 也, かも, 아마, 수도""",
    WOULD: "would, würde, бы, sẽ, 会, 會, なら",
    IF: """if, whether, unless, had it, suppose, supposing, assuming, only for, only when,
        wenn, falls, ob, если, nếu, إذا, لو, अगर, यदि,
        如果, 假如, もし, 만약""",
    CANNOT_TELL: """cannot tell, cannot say, cannot determine, cannot decide, cannot answer,
        cannot listen, cannot process, cannot access, unable to, do not know, no idea, no audio,
        hard to say, hard to tell, impossible to, no way to, none of the above,
        none of these, none of the options, no sé, no puedo, sais pas, peux pas, não sei,
        não consigo, non so, non posso, weiß nicht, не знаю, не могу, không biết, لا أعرف,
        لا أستطيع, पता नहीं, 不知道, 无法, 無法, わかりません, 分かりません, 모르""",
    BECAUSE: """because, since, as, which, who, while, whereas, though, although, given, based on,
        due to, over, even though,
        porque, ya que, pues, aunque, car, parce que, puisque,
        pois, perché, poiché, weil,
        denn, da, потому что, так как, поскольку, хотя, а, vì, bởi vì, لأن, क्योंकि,
        因为, 因為, 由于, 虽然, なぜなら, から, ので, 왜냐하면, 때문""",
    SO: """so, therefore, thus, hence, but, however, instead, rather, overall,
        pero, sino, así que, por lo tanto, entonces, mais, donc, mas, portanto, então, ma, quindi,
        bensì, però, aber, sondern, daher, deshalb, но, поэтому, значит, nhưng, mà, nên, vậy,
        لكن, ولكن, بل, لذلك, إذن, लेकिन, बल्कि, इसलिए, अतः,
        所以, 因此, 但, 但是, 不过, 不過, 而, 而是, 故, しかし, したがって, よって, だから,
        따라서, 그래서, 하지만, 그러므로""",
    CORRECTION: """actually, wait, correction, i mean, i meant, or rather, on second thought,
        on reflection, make that, scratch that, sorry, oops, change my answer to,
        en realidad, espera, mejor dicho, perdón, en fait, attendez, pardon, na verdade, aliás,
        in realtà, anzi, aspetta, eigentlich, warte, korrektur, moment,
        на самом деле, точнее, подождите, thực ra, في الواقع, दरअसल,
        等等, 其实, 其實, 更正, いや, 訂正, やはり, 사실, 잠깐, 정정""",
    # The rest of its clause is not the reply's own view.
    REPORTED: """common mistake, common error, common misconception, mistake to, wrong to, tempting,
        tempted, trap, distractor, mistaken for, confused with, some say, some think, many think,
        people say, people think, was going to, first thought, first i thought, initially thought,
        first guess, might seem, may seem, easy to,
        error común, erreur courante, häufiger fehler, manche würden, 有人""",
}
_MORE_PHRASES = {
    ANSWER: """antwoord, odpowiedź, odpowiedzią, cevap, cevabım, yanıt, jawaban, jawabannya, svar,
        svaret""",
    CHOOSE: "kies, kies voor, wybieram, seçiyorum, pilih, memilih, väljer",
    RIGHT: "juist, juiste, klopt, poprawna, prawidłowa, doğru, doğrudur, benar, tepat, rätt",
    IS: "zijn, jest, są, dir, dır, tir, tır, adalah, ialah, yaitu, är",
    OPTION: "optie, opcja, seçenek, seçeneği, şıkkı, opsi, pilihan, alternativ",
    FILLER: "het, een, dit, dat, ik, bu, bir, bence, itu, ini, yang, saya, det, jag, ett",
    # Also the bare "not" of Finnish, Czech, Danish, Norwegian, Romanian, Greek and Hebrew.
    NOT: "niet, nie, bukan, bukanlah, tidak, inte, ej, ei, není, ikke, nu este, δεν, όχι, לא",
    WITHOUT: "geen, zonder, in plaats van, bez, zamiast, tanpa, ingen, inget, varken",
    WRONG: """fout, onjuist, błędna, niepoprawna, değil, değildir, yanlış, yanlıştır, olamaz, yok,
        salah, fel, نیست, নয়""",
    OR: "lub, albo, czy, ani, veya, ya da, yoksa, atau, eller",
    AND: "oraz, ve, dan, och",
    MAYBE: "misschien, mogelijk, ook, może, też, belki, olabilir, mungkin, juga, kanske, också",
    IF: "indien, jeśli, jeżeli, gdyby, eğer, jika, kalau",
    CANNOT_TELL: "weet het niet, nie wiem, nie mogę, bilmiyorum, tidak tahu, vet inte",
    BECAUSE: "omdat, hoewel, ponieważ, bo, chociaż, çünkü, karena, meskipun, eftersom",
    SO: """maar, dus, ale, lecz, tylko, więc, ama, fakat, yani, tetapi, tapi, melainkan, jadi,
        utan, så""",
    CORRECTION: """eigenlijk, wacht, właściwie, czekaj, aslında, sebenarnya, tunggu, egentligen,
        vänta""",
}
ROLES = {
    phrase.strip(): role
    for role, listed in [*_PHRASES.items(), *_MORE_PHRASES.items()]
    for phrase in listed.split(",")
}

# "Some would choose" reports a view, and "I would choose" states one.
VERBS_OF_OPINION = (
    "choose",
    "pick",
    "select",
    "answer",
    "say",
    "think",
    "guess",
    "argue",
    "assume",
)
MODALS = ("would", "might", "may", "could", "often", "sometimes", "mistakenly", "wrongly")
# The reply says that it did not get the clip: "I cannot hear any audio", but not "…any dog in it".
NO_AUDIO = re.compile(
    r"\b(?:no|not|cannot|unable|pas|aucun|keine?|não|non|nessun|geen|не)"
    r"(?: (?:able|ability|capability|to|hear|listen|access|process|play|receive|get|see|have|any"
    r"|an?|the|this|your"
    r"|puedo|escuchar|oír|hay|el|ningún|entendre|écouter|l|d|consigo|ouvir|o|могу|слышу))*"
    r" (?:audio|áudio|clip|recording|attachment|аудио)\b(?! (?:of|evidence|cue))"
)

ARTICLES = frozenset("a an the el la le les l un una une um uma il der die das ein eine".split())  # noqa: SIM905
# Yes, no, true and false may be answered in any of these words.
_YES = "yes true yeah yep sí oui sim sì ja да có vâng نعم हाँ हां 是的 是 はい 네 예 tak evet ya iya"
_NO = """no false nope non não nein нет không لا नहीं 不是 不 否 没有 いいえ 아니요 아니오
    nee nie hayır tidak nej"""
SYNONYMS = {word: words for words in (_YES.split(), _NO.split()) for word in words[:2]}
# The options' letters, A to D, as other scripts write them. Russian has look-alikes too.
FOREIGN_LETTERS = {
    spelling: letter
    for letter, spellings in zip("ABCD", ("а أ ا ए", "б в ب बी", "с ج सी", "г د डी"), strict=True)
    for spelling in spellings.split()
}
