import io
import sys
from pathlib import Path

import pytest
from helpers import SOURCE, TRANSLATION, rows, write_lines

import qe_mtl_nb as qe

pytestmark = pytest.mark.filterwarnings("ignore:The run collapsed")


@pytest.fixture
def files(run):
    write_lines("src", [SOURCE, "Da.", "Plouă."])
    write_lines("mt", [TRANSLATION, "", "It  rains."])
    write_lines("pe", ["The black cat sleeps on the sofa.", "Yes.", "It rains."])


def test_score_gives_what_predict_gives_from_any_kind_of_file(run, files, model, model_folder):
    sources, translations = (Path(name).read_text("utf-8").splitlines() for name in ("src", "mt"))
    expected = [estimate.to_dict() for estimate in model.predict(sources, translations)]
    Path("windows").write_bytes(("\ufeff" + "\r\n".join(translations)).encode())
    write_lines("a.tsv", ["Source\tMT", *map("\t".join, zip(sources, translations, strict=True))])
    for arguments in (["-s", "src", "-t", "mt"], ["-s", "src", "-t", "windows"], ["a.tsv"]):
        assert rows(run("score", *arguments, "--model", model_folder, "--device", "cpu")) == expected
    assert rows(run("score", "a.tsv", "--model", model_folder, "-o", "new/out.jsonl")) == []
    assert len(Path("new/out.jsonl").read_text("utf-8").splitlines()) == 3


def test_tag(run, files):
    first, empty, perfect = rows(run("tag", "-t", "mt", "-p", "pe"))
    assert (first["tags"].index("BAD"), first["gap_tags"].index("BAD"), first["hter"]) == (5, 1, 0.25)
    assert (empty["tags"], empty["gap_tags"], perfect["hter"]) == ([], ["BAD"], 0)
    assert rows(run("tag", "-t", "mt", "-p", "pe", "--tokenized"))[0]["words"][-1] == "table."


@pytest.mark.parametrize(
    ("option", "links", "expected"),
    [("--alignments", "1-1 4-6 5-7", "OK BAD OK OK BAD OK"), ("--mt-alignments", "0-1 4-5", "OK OK OK OK BAD OK")],
)
def test_source_tags_from_given_links(run, files, option, links, expected):
    write_lines("links", [links, "", "0-1"])
    assert rows(run("tag", "-t", "mt", "-p", "pe", "-s", "src", option, "links"))[0]["source_tags"] == expected.split()


def test_tagged_post_edits_can_be_trained_on_and_evaluated(run, sample):
    write_lines("src", sample["dev"]["source"])
    write_lines("mt", sample["dev"]["translation"])
    write_lines("pe", [text.replace("e ", "x ") for text in sample["dev"]["translation"]])
    assert not run("tag", "-s", "src", "-t", "mt", "-p", "pe", "--encoder", "tiny", "-o", "mine.jsonl").failed
    trained = run("train", "--data", "mine.jsonl", "--profile", "smoke", "--method", "ls", "--set", "beta=2")
    assert "score:hter" in trained.out
    assert qe.load("runs/mine-ls-smoke").card.recipe["beta"] == 2
    with pytest.warns(UserWarning, match="trained on 27 of 30 rows, which are left out"):
        qe.evaluate(qe.load("runs/mine-ls-smoke"), qe.load_corpus("mine.jsonl")["train"])
    (metrics,) = rows(run("evaluate", "--model", "runs/mine-ls-smoke", "--data", "mine.jsonl", "--json"))
    assert {"pearson", "words_mcc", "gaps_mcc", "source_mcc"} <= set(metrics)


def test_evaluate_shows_examples(run, model_folder):
    shown = run(
        "evaluate",
        "--model",
        model_folder,
        "--pair",
        "sample",
        "--split",
        "train",
        "--examples",
        1,
        "--include-trained",
    ).out
    assert "pooled_f1_mult" in shown and "[table]" in shown


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("score -s src -t short --model absent", "src has 3, short has 1"),
        ("score -s src -t absent --model absent", "absent: no such file"),
        ("score -s src -t . --model absent", "not a regular file"),
        ("score -s src --model absent", "both -s and -t"),
        ("score -s src -t mt -t ./mt --model absent", "only once"),
        ("score -s src -t mt -t short --model absent", "src has 3, short has 1"),
        ("score -s src -t mt --sheet One --model absent", "no columns or sheets"),
        ("score -s src -t mt --model . --wmt", "Name one with -o"),
        ("score -s src -t mt -t pe --model . --wmt -o new", "one system"),
        ("score -s src -t mt --model absent", "no such model folder"),
        ("score -s src -t mt --model .", "not a qe_mtl_nb model"),
        ("score -s src -t mt --model . --precision half", "Unknown precision"),
        ("score -s src -t mt --model . -o ./mt", "must end in"),
        ("score a.csv --model . -o ./a.csv", "also an input"),
        ("score -s src -t mt --model . -o out.xls", "must end in"),
        ("tag -t mt -p pe -o out.csv", "JSON Lines"),
        ("tag -t mt -t pe -p pe", "-t only once"),
        ("threshold --pair sample --model . --plot curve.bmp", "kind of picture"),
        ("score -s src -t mt --model . --tokenised", "No such option"),
        ("tag -t mt -p pe -o pe", "also an input"),
        ("tag -t mt -p pe -o .", "not a regular file"),
        ("tag -t mt -p pe --pair english", "not a language pair"),
        ("tag -t mt -p pe --alignments links", "only with -s"),
        ("tag -t mt -p pe -s src --alignments links -o kept", "links, row 3: the link 0-9 does not fit"),
        ("tag -t mt -p pe -s src --alignments pe -o kept", "pe, row 1: "),
        ("train", "--pair"),
        ("train --pair roen", "Did you mean 'ro-en'"),
        ("train --pair sample --profile fast", "Unknown profile"),
        ("train --pair sample --set epoch=1", "Did you mean 'epochs'"),
        ("train --pair sample --set epochs", "FIELD=VALUE"),
        ("train --pair sample --profile smoke -o kept", "kept"),
        ("train --pair sample --set encoder=./", "Could not load the encoder"),
        ("evaluate --pair sample --model . --split val", "Unknown split"),
    ],
)
def test_a_fault_is_one_message_and_loses_nothing(run, files, command, message):
    write_lines("short", ["one"])
    write_lines("links", ["0-0", "", "0-9"])
    write_lines("kept", ["earlier work"])
    write_lines("a.csv", ["source,mt", "Da.,Yes."])
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    result = run(*command.split())
    assert result.failed and message in result.err and not result.out
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_output_is_utf8_whatever_the_locale(run, model_folder, monkeypatch):
    stdout = io.TextIOWrapper(io.BytesIO(), encoding="cp1252")
    monkeypatch.setattr(sys, "stdout", stdout)
    assert not run("evaluate", "--pair", "sample", "--model", model_folder, "--examples", 99).failed
    stdout.flush()
    assert "ă" in stdout.buffer.getvalue().decode("utf-8")


@pytest.mark.filterwarnings("ignore:The run collapsed")
def test_a_run_on_one_level_reports_that_level(run):
    fields = ["--set", "level=gaps", "--set", "max_steps=1"]
    assert (
        "dev: gaps_mcc" in run("train", "--pair", "sample", "--profile", "smoke", "--method", "stl-word", *fields).out
    )
