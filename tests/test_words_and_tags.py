import pytest
from hypothesis import given
from hypothesis import strategies as st
from sacrebleu.metrics.ter import TER

import qe_mtl_nb as qe
from qe_mtl_nb.data.tagging import edit_table
from qe_mtl_nb.data.words import split_words, word_list

AWKWARD = [
    "a",
    "Dr.",
    "...",
    " ",
    "  ",
    "'",
    "\u200e",
    "\u0301",
    "👩‍🚀",
    "\x07",
    "猫",
    "बि",
    "3,5",
    "DOTMULTI",
    "\u2028",
]
texts = st.text() | st.lists(st.sampled_from(AWKWARD)).map("".join)
sentences = st.lists(st.sampled_from(["a", "b", "c", "A"]), max_size=8)


@given(texts, st.sampled_from([None, "en", "de", "ne", "zh", "xx"]), st.booleans())
def test_words_are_slices_that_hold_every_visible_character(text, language, tokenized):
    spans = split_words(text, language, tokenized)
    assert all(span.text and text[span.start : span.end] == span.text for span in spans)
    assert "".join(span.text for span in spans) == "".join(c for c in text if not c.isspace() and c >= " ")


@pytest.mark.parametrize(
    ("text", "language", "words"),
    [
        ("It's 3.5 kg, & more.", "en", ["It", "'s", "3.5", "kg", ",", "&", "more", "."]),
        ("a \u200e b", "en", ["a", "\u200e", "b"]),
        ("बिरालो सुत्छ। 1,000", None, ["बिरालो", "सुत्छ", "।", "1,000"]),
        ("ප්\u200dරදේශයේ.", "si", ["ප්\u200dරදේශයේ", "."]),
    ],
)
def test_splitting(text, language, words):
    assert word_list(text, language) == words


@pytest.mark.parametrize(
    ("words", "post_edit", "tags", "gaps", "hter"),
    [
        ("a b", "a b", "OK OK", "OK OK OK", 0),
        ("a b", "A b", "BAD OK", "OK OK OK", 0),
        ("a a", "a", "BAD OK", "OK OK OK", 1),
        ("a", "a b c", "OK", "OK BAD", 2 / 3),
        ("x y z", "a", "BAD BAD BAD", "OK OK OK OK", 1),
        ("", "a", "", "BAD", 1),
        ("a", "", "BAD", "OK OK", 1),
        ("", "", "", "OK", 0),
    ],
)
def test_tags(words, post_edit, tags, gaps, hter):
    tagging = qe.tag(words.split(), post_edit.split())
    assert (tagging.tags, tagging.gap_tags, tagging.hter) == (tags.split(), gaps.split(), pytest.approx(hter))


@given(sentences, sentences)
def test_ok_words_are_common_to_both_and_shifts_only_save_edits(words, post_edit):
    tagging = qe.tag(words, post_edit)
    kept = [word for word, tag in zip(words, tagging.tags, strict=True) if tag == "OK"]
    assert kept == [word for word, tag in zip(post_edit, tagging.post_edit_tags, strict=True) if tag == "OK"]
    assert ("BAD" in tagging.tags + tagging.gap_tags) == (words != post_edit)
    assert (
        edit_table(words, post_edit)[-1, -1] >= TER().sentence_score(" ".join(words), [" ".join(post_edit)]).num_edits
    )


def test_a_string_is_not_taken_for_a_list_of_letters():
    with pytest.raises(qe.InputError, match="lists of words"):
        qe.tag("the cat", "a cat")
