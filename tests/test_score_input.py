"""The files that translators bring to `qe-mtl score`."""

import csv
import json
from datetime import datetime
from pathlib import Path
from xml.sax.saxutils import escape
from zipfile import ZipFile

import pytest
from helpers import SOURCE, TRANSLATION, rows, write_lines, write_workbook

import qe_mtl_nb as qe
from qe_mtl_nb.reporting.job import ScoringJob

PAIRS = [(SOURCE, TRANSLATION), ("007", "NA"), ('Da; "nu", ș & <a>', '"Yes; no, 👍'), ("Plouă.", "")]


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def texts(name, **options):
    return [(one.cells["source"], one.cells["translation"]) for one in ScoringJob(Path(name), **options).records()]


def tmx(units, source="ro-RO"):
    body = "".join(
        f"<tu tuid='u{number}'>"
        + "".join(f"<tuv xml:lang='{code}'><seg>{text}</seg></tuv>" for code, text in unit.items())
        + "</tu>"
        for number, unit in enumerate(units)
    )
    return f"<tmx version='1.4'><header srclang='{source}'/><body>{body}</body></tmx>"


def xliff_1(body):
    return (
        "<xliff xmlns='urn:oasis:names:tc:xliff:document:1.2' version='1.2'>"
        f"<file source-language='ro' target-language='en-GB'><body>{body}</body></file></xliff>"
    )


def xliff_2(body):
    return f"<xliff xmlns='urn:oasis:names:tc:xliff:document:2.0' srcLang='ro' trgLang='en'><file>{body}</file></xliff>"


def test_every_format_gives_the_same_rows():
    table = [["Spring catalogue"], [], ["ID", "SOURCE TEXT", "Target"], *[[7, *pair] for pair in PAIRS], []]
    write_workbook("a.xlsx", Notes=[["nothing here"]], Job=table)
    with Path("a.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows(table)
    write_lines("a.tsv", ("\t".join(map(str, row)) for row in table))
    write_lines("a.jsonl", (json.dumps({"src": source, "mt": translation}) for source, translation in PAIRS))
    escaped = [tuple(map(escape, pair)) for pair in PAIRS]
    sides = [f"<source>{source}</source><target>{translation}</target>" for source, translation in escaped]
    Path("a.tmx").write_text(tmx({"EN-us": mt, "ro-RO": source} for source, mt in escaped), "utf-16")
    Path("a.xlf").write_text(xliff_1("".join(f"<trans-unit>{one}</trans-unit>" for one in sides)), "utf-8-sig")
    Path("a.XLIFF").write_text(xliff_2("".join(f"<unit><segment>{one}</segment></unit>" for one in sides)), "utf-8")
    assert {path.name: texts(path) for path in Path().iterdir()} == {path.name: PAIRS for path in Path().iterdir()}


def test_columns_and_sheets_can_be_chosen(score):
    write_workbook("a.xlsx", Old=[["Română", "English"], ["Nu.", "No"]], New=[["Română", "MT", "English"], list("abc")])
    named = ["a.xlsx", "--source-column", "română", "--translation-column", "English"]
    assert "--source-column" in score("a.xlsx").err
    assert "'Old', 'New' all hold translations" in score(*named).err
    assert "Did you mean 'New'" in score(*named, "--sheet", "new").err
    assert [row["words"][0]["text"] for row in rows(score(*named, "--sheet", "New"))] == ["c"]


def test_workbook_cells_read_as_they_were_shown():
    values = [7, 0.15, 2.5, True, datetime(2024, 5, 6), "a_x000B_b"]
    book = write_workbook("a.xlsx", Job=[["source", "mt"], *[["x", value] for value in values]])
    book["Job"]["B2"].number_format, book["Job"]["B3"].number_format = "000", "0%"
    book.save("a.xlsx")
    assert [mt for _, mt in texts("a.xlsx")] == ["007", "15%", "2.5", "TRUE", "2024-05-06", "a\vb"]


def test_a_sheet_that_understates_its_size_is_read_whole():
    write_workbook("a.xlsx", Job=[["source", "mt"], *PAIRS])
    with ZipFile("a.xlsx") as honest, ZipFile("b.xlsx", "w") as understated:
        assert b'ref="A1:B5"' in honest.read("xl/worksheets/sheet1.xml")
        for name in honest.namelist():
            understated.writestr(name, honest.read(name).replace(b'ref="A1:B5"', b'ref="A1:B2"'))
    assert texts("b.xlsx") == PAIRS


def test_a_memory_of_three_languages_needs_a_choice():
    write_lines("a.tmx", [tmx([{"ro": "Da.", "en": "Yes.", "de": "Ja."}, {"ro": "Nu.", "en": "No."}])])
    with pytest.raises(qe.InputError, match=r"\(de, en\). Name them with --pair"):
        texts("a.tmx")
    assert texts("a.tmx", pair="ro-de") == [("Da.", "Ja."), ("Nu.", "")]
    assert texts("a.tmx", chosen={"source": "en", "translation": "ro"}) == [("Yes.", "Da."), ("No.", "Nu.")]


def test_xliff_gives_its_segments_with_ids_and_without_markup(score):
    segmented = """<trans-unit id="a"><source>Da. Nu.</source>
        <seg-source><mrk mtype="seg" mid="1">Da.</mrk> <mrk mtype="seg" mid="2">Nu <x id="5"/>.</mrk></seg-source>
        <target><mrk mtype="seg" mid="2">No.</mrk> <mrk mtype="seg" mid="1"><g id="1">Yes</g>.</mrk></target>
        <alt-trans><target>Other.</target></alt-trans></trans-unit>"""
    locked = "<group translate='no'><trans-unit id='b'><source>ACME</source></trans-unit></group>"
    write_lines("a.sdlxliff", [xliff_1(segmented + locked)])
    first, second = rows(score("a.sdlxliff"))
    assert [first[name] for name in ("id", "source", "translation", "pair")] == ["a/1", "Da.", "Yes.", "ro-en"]
    assert second["source"] == "Nu {5}." and "changed_placeholders" in second["flags"]


@pytest.mark.parametrize(
    ("name", "lines", "warning"),
    [
        ("a.csv", ["source,mt", "Da.,Yes", "Da, nu,No", "Nu.,No"], "a.csv, row 3: 3 cells"),
        ("a.tsv", ["source\tmt\tpair", "Da.\tYes\t", "Da.\tYes\tRomanian", "Nu.\tNo\tro-en"], "row 3: 'Romanian'"),
        ("a.jsonl", ['{"src":"Da.","mt":"Yes"}', '{"src":', '{"src":"Nu.","mt":"No"}'], "row 2: not one JSON"),
        ("a.xlsx", [["source", "mt"], ["Da.", "Yes"], ["Da.", "#N/A"], ["Nu.", "No"]], "B3 holds the error #N/A"),
        ("a.xlsx", [["source", "mt"], ["Da.", "Yes"], ["Da.", "=B2"], ["Nu.", "No"]], "B3 has no saved value"),
    ],
)
def test_one_bad_row_is_flagged_and_the_job_goes_on(score, name, lines, warning):
    write_workbook(name, Job=lines) if name.endswith("xlsx") else write_lines(name, lines)
    before, bad, after = rows(result := score(name))
    assert (before["words"][0]["text"], after["words"][0]["text"]) == ("Yes", "No")
    assert (bad["score"], bad["flags"]) == (None, ["unreadable"])
    assert warning in result.err and "1 unreadable" in result.err


LAUGHS = "".join(f"<!ENTITY e{n + 1} '{f'&e{n};' * 10}'>" for n in range(10))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.xls", "source,mt", "must end in one of"),
        ("a.xlsx", "source,mt", "not an .xlsx workbook"),
        ("a.csv", "source,mt\n", "no rows"),
        ("a.csv", "source,mt,target\na,b,c", "both 'mt' and 'target'"),
        ("a.tsv", "source\tmt\nDa.\tYes,\nsure.", "row 3: 1 cells"),
        ("a.jsonl", '{"text": "Da."}', "row 1: expected an object with a source"),
        ("a.tmx", tmx([{"ro": "Da.", "en": "Yes."}])[:-9], "not well-formed"),
        ("a.tmx", tmx([{"ro": "Da.", "en": "Yes."}], source="*all*"), "cannot take the source"),
        ("a.tmx", tmx([{"ro": "Da.", "en-US": "color", "en-GB": "colour"}]), "several translations"),
        ("a.tmx", f"<!DOCTYPE tmx [<!ENTITY e0 'ha'>{LAUGHS}]><tmx>&e10;</tmx>", "not well-formed"),
        ("a.xlf", "<html/>", "neither TMX nor XLIFF"),
    ],
    ids=range(11),
)
def test_a_file_that_cannot_be_trusted_is_refused(score, name, text, message):
    Path(name).write_text(text)
    result = score(name)
    assert result.failed and name in result.err and message in result.err and not result.out


@pytest.mark.parametrize(("name", "megabytes"), [("a.csv", 2000), ("a.xlsx", 100), ("a.tmx", 100)])
def test_a_file_over_its_limit_is_refused_unread(score, name, megabytes):
    with Path(name).open("wb") as file:
        file.truncate((megabytes + 1) * 10**6)
    assert f"over the limit of {megabytes:,} MB" in score(name).err


def test_a_line_over_the_limit_is_refused(score):
    write_lines("a.tsv", ["source\tmt", "Da.\t" + "a" * 10**7])
    assert "row 2: the line is over the limit" in score("a.tsv").err
