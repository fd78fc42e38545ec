"""Numbers, codes, languages and terms."""

from decimal import Decimal

import pytest
from babel.numbers import format_decimal
from helpers import INPUTS, rows
from hypothesis import given
from hypothesis import strategies as st

from qe_mtl_nb.scoring.checks import failed_checks
from qe_mtl_nb.scoring.estimates import Segment
from qe_mtl_nb.scoring.glossary import Glossary


def changes(segment):
    return [flag for flag in failed_checks(segment) if flag.startswith("changed")]


CASES = [line.split("\t") for line in (INPUTS / "checks.tsv").read_text("utf-8").splitlines()[1:]]
CASES += [
    ["en-de", "Pages 10-20, COVID-19", "Seiten 10 – 20, COVID 19", "none"],
    ["en-de", "It is −5 °C.", "Es sind -5 °C.", "none"],
    ["en-de", "It is 70 °F.", "Es sind 70 °C.", "changed_numbers"],
    ["en-de", "A loss of -$20", "Ein Verlust von 20 $", "changed_numbers"],
    ["en-de", "It costs USD 100.", "Es kostet 100 $.", "none"],
    ["en-de", "On March 12, 2020", "Am 12.03.2020", "none"],
    ["en-de", "Version 1.2.3", "Version 1.2.4", "changed_numbers"],
    ["en-de", "Add .5 ml.", "0,5 ml zugeben.", "none"],
    ["en-de", "We meet at 3 pm.", "Wir treffen uns um 16:00 Uhr.", "changed_numbers"],
    ["en-de", "1.5 million people", "1.500.000 Menschen", "none"],
    ["en-de", "5 billion dollars", "5 Milliarden Dollar", "none"],
    ["en-de", "5 billion dollars", "5 Mrd. Dollar", "none"],
    ["en-de", "5 billion dollars", "5 Billionen Dollar", "changed_numbers"],
    ["en-fr", "5 million people", "5 milliards de personnes", "changed_numbers"],
    ["en-es", "5 billion people", "5 mil millones de personas", "none"],
    ["en-es", "2.5 billion people", "2500 millones de personas", "none"],
    ["en-de", "from 5 million to 5 billion", "von 5 Millionen auf 5 Milliarden", "none"],
    ["en-zh", "5 trillion yuan", "5万亿元", "none"],
    ["en-ja", "5 billion yen", "5億円", "changed_numbers"],
    ["en-ja", "5 billion yen", "50億円", "none"],
    ["en-de", "A 20% solution", "Eine 20 %ige Lösung", "none"],
    ["en-fr", "1,234.5 km", "1\u202f234,5 km", "none"],
    ["en-hi", "1,234,567 people", "१२,३४,५६७ लोग", "none"],
    ["en-ru", "Take 5 mg.", "Примите 5 мг.", "none"],
    ["en-ru", "Take 5 mg.", "Примите 5 г.", "changed_numbers"],
    ["en-ja", "It opens in March.", "4月に開きます。", "changed_numbers"],
    ["en-ja", "30,000 people", "3万人", "none"],
    ["en-zh", "In 2019, 300 left at -5 °C.", "2019，300人在温度-5 °C时离开。", "none"],
    ["en-tr", "It is 50% full.", "%50 dolu.", "none"],
    ["en_US-es_MX", "1,500 mg", "1,500 mg", "none"],
    ["en-es", "1,500 mg", "1,500 mg", "changed_numbers"],
    [None, "1,500 mg", "1.500 mg", "none"],
    [None, "0.05 mg", "0,5 mg", "changed_numbers"],
    ["en-de", "<b><i>Go</i></b>", "<b><i>Los</b></i>", "changed_placeholders"],
    ["en-de", "<b>a</b> and <i>b</i><br>", "<i>b</i> und <b>a</b><br/>", "none"],
    ["en-de", '<a href="https://a.org/x">Go</a>', '<a href="https://a.org/y">Los</a>', "changed_placeholders"],
    ["en-de", "Write to a@b.org.", "Schreiben Sie an a@c.org.", "changed_placeholders"],
    ["en-ja", "See https://a.org/x.", "https://a.org/xをご覧ください。", "none"],
    ["en-ru", "{n, plural, one {file} other {files}}", "{n, plural, one {файл} few {файла} other {файлов}}", "none"],
    ["en-de", "{g, select, male {He} other {They}}", "{g, select, Mann {Er} other {Sie}}", "changed_placeholders"],
    ["en-de", "{n, plural, other {{who} has #}}", "{n, plural, other {{wer} hat #}}", "changed_placeholders"],
    ["en-de", "Wait 15 days.", "Warte fünfzehn Tage.", "none"],
    ["en-de", "Wait 6 days.", "Warte sechzig Tage.", "changed_numbers"],
    ["de-en", "20 Tage", "twenty-one days", "changed_numbers"],
    ["en-zh", "2 days", "十二天", "changed_numbers"],
    ["ro-en", "În secolul XIV", "In the 14th century", "none"],
    ["en-de", "%s and %s", "%s und", "changed_placeholders"],
]


@pytest.mark.parametrize(("pair", "source", "translation", "expected"), CASES)
def test_a_change_is_flagged_and_nothing_else(pair, source, translation, expected):
    assert changes(Segment.of(source, translation, pair, False)) == ([] if expected == "none" else [expected])


LOCALES = st.sampled_from(["en", "de", "fr", "ru", "hi", "ja", "ar-EG", "de-CH", "es-MX", "pt-BR", "fa", "sv"])


@given(st.integers(-(10**9), 10**9), st.integers(0, 4), LOCALES, LOCALES, st.integers(0, 8))
def test_a_number_in_two_locales_raises_no_flag_and_a_changed_digit_does(digits, places, first, second, position):
    def flags(one, other):
        texts = [
            format_decimal(
                Decimal(number).scaleb(-places),
                locale=locale.replace("-", "_"),
                decimal_quantization=False,
                numbering_system="default",
            )
            for number, locale in [(one, first), (other, second)]
        ]
        return changes(Segment.of(f"a {texts[0]} b", f"c {texts[1]} d", f"{first}>{second}", False))

    assert flags(digits, digits) == []
    assert flags(digits, digits + 10**position) == ["changed_numbers"]


@given(
    st.lists(st.sampled_from([*"{}<>/%1,. :-$", "{n, plural,", "%s", "<b>", "pm", "²", "½", "٣"])).map("".join)
    | st.text()
)
def test_any_text_agrees_with_itself(text):
    assert changes(Segment.of(text, text, "de-de", False)) == []


def test_inline_codes_of_translation_tools(score):
    flagged = {row["id"] for row in rows(score(INPUTS / "inline-tags.xlf")) if "changed_placeholders" in row["flags"]}
    assert flagged == {"lost_g", "lost_bpt", "lost_x"}
    assert "changed_placeholders" in rows(score(INPUTS / "placeholders.tmx"))[0]["flags"]


WINDOW = "Please close the window before you leave the office."


@pytest.mark.parametrize(
    ("pair", "source", "translation", "reason"),
    [
        ("en-de", "Take 0.05 mg.", "Nimm 0,5 mg.", "differ: 0.05 mg in the source, 0,5 mg in the translation."),
        ("en-de", "Rooms 4, 5 and 6", "Zimmer 4", "only the source has 5 and 6."),
        ("en-de", "Hi, {name}!", "Hallo, {Name}!", "{name} in the source, {Name} in the translation."),
        ("en-de", "<b>Save</b> %s", "Speichern", "only the source has <b>, </b> and %s."),
        ("en-de", "%s has %d", "%d hat %s", "in an order that a program cannot follow"),
        ("en-de", WINDOW, "Veuillez fermer la fenêtre avant de quitter le bureau.", "in French, not in German."),
        ("en-de", WINDOW, "Bitte schließen Sie das Fenster, before you leave.", "“before you leave” is not"),
        ("zh-en", "请在离开办公室之前关上窗户。", "Please close the 窗户 before you leave.", "“窗户” is not"),
    ],
)
def test_the_reason_names_the_words(pair, source, translation, reason):
    (found,) = failed_checks(Segment.of(source, translation, pair, False)).values()
    assert reason in found


@pytest.mark.parametrize(
    ("pair", "source", "translation"),
    [
        ("en-fr", WINDOW, "Veuillez fermer la fenêtre avant de quitter le bureau."),
        (None, WINDOW, "Veuillez fermer la fenêtre avant de quitter le bureau."),
        ("en-nb", WINDOW, "Vennligst lukk vinduet før du forlater kontoret."),
        ("en-de", "Open Microsoft Office Document Imaging", "Microsoft Office Document Imaging öffnen"),
        ("en-de", 'Type "do not ask again" here.', "Geben Sie hier „do not ask again“ ein."),
        ("en_US-en_GB", "We like the color of the walls.", "We like the colour of the walls."),
        ("zh-ja", "我在东京大学学习。", "私は東京大学で勉強しています。"),
    ],
)
def test_what_is_rightly_foreign_passes(pair, source, translation):
    assert failed_checks(Segment.of(source, translation, pair, False)) == {}


TERMS = [
    ("file", "Datei", "en-de"),
    ("file system", "Dateisystem", "en-de"),
    ("house", "Haus", "en-de"),
    ("house", "Gebäude", "en-de"),
    ("car", "Tor", "en-de"),
    ("iPhone", "", None),
    ("C++", "", None),
    ("folder", "папка", "en-ru"),
    ("user account", "учётная запись", "en-ru"),
    ("folder", "フォルダー", "en-ja"),
    ("文件夹", "folder", "zh-en"),
]


@pytest.mark.parametrize(
    ("pair", "source", "translation", "wanted"),
    [
        ("en-de", "Open the FILES.", "Öffne die Dateien.", None),
        ("en-de", "Open the files.", "Öffne die Akten.", "“Datei” for “file”"),
        ("en-de", "The log file", "Die Protokolldatei", None),
        ("en-de", "The file system", "Das System der Datei", "“Dateisystem”"),
        ("en-de", "Her profile and carpet", "Ihr Profil und Teppich", None),
        ("en-de", "Two houses", "Zwei Häuser", None),
        ("en-de", "The house", "Das Gebäude", None),
        ("en-de", "The house", "Die Hütte", "“Haus” or “Gebäude”"),
        ("en-de", "The car", "Der Motor", "“Tor”"),
        ("en-fr", "The file", "Le fichier", None),
        ("en-fi", "The iPhone's case", "iPhonen kotelo", None),
        ("en-de", "The iPhone", "Das Telefon", "leave “iPhone” as it is"),
        ("en-de", "iPhone", "iPhone", None),
        ("en-de", "Learn C++", "Lerne C", "leave “C++”"),
        ("en-ru", "In the folders of the user account", "В папках учетной записи", None),
        ("en-ru", "In the folder", "В каталоге", "“папка”"),
        ("en-ja", "Open the iPhone folder", "iPhoneのフォルダーを開く", None),
        ("zh-en", "打开文件夹", "Open the directory", "“folder”"),
    ],
)
def test_a_glossary_allows_for_case_and_inflection(pair, source, translation, wanted):
    glossary = Glossary([dict(zip(["source", "translation", "pair"], term, strict=True)) for term in TERMS])
    found = failed_checks(Segment.of(source, translation, pair, False), glossary)
    assert wanted in found["glossary"] if wanted else not found
