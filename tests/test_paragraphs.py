"""A paragraph gets the answers that its sentences would get."""

from copy import copy
from dataclasses import replace

import numpy as np
import pytest
from helpers import train
from hypothesis import given
from hypothesis import strategies as st

from qe_mtl_nb.scoring.estimates import Segment
from qe_mtl_nb.scoring.paragraphs import sentence_rows, split_sentences

pytestmark = pytest.mark.filterwarnings("ignore:The run collapsed")
SOURCES = ["Satul se află lângă un râu.", "Biserica este din piatră!", "Când vin turiștii?"]
TRANSLATIONS = ["The village lies near a river.", "The church is of stone!", "When do the tourists come?"]


@pytest.fixture(scope="module")
def whole(small):
    corpus = {name: [row | {"major_error": float(row["hter"] > 0.2)} for row in rows] for name, rows in small.items()}
    return train(corpus, tasks="sentence,word,risk")


@pytest.fixture(scope="module")
def by_sentence(whole):
    predictor = copy(whole.predictor)
    predictor.card = whole.card.model_copy(update={"by_sentence": True})
    return replace(whole, predictor=predictor)


def test_the_answer_is_made_of_the_sentences_answers(whole, by_sentence):
    sentences = whole.predict(SOURCES, TRANSLATIONS)
    texts = [" ".join(SOURCES)], [" ".join(TRANSLATIONS)]
    (paragraph,) = by_sentence.predict(*texts)
    sizes = [len(one.words) for one in sentences]
    assert paragraph.score == pytest.approx(np.average([one.score for one in sentences], weights=sizes), abs=1e-3)
    assert paragraph.risk == pytest.approx(max(one.risk for one in sentences), abs=1e-5)
    for level in ["words", "source_words"]:
        expected = [word.p_bad for one in sentences for word in getattr(one, level)]
        assert [word.p_bad for word in getattr(paragraph, level)] == pytest.approx(expected, abs=1e-5)
    assert paragraph.gaps[sizes[0]].p_bad == pytest.approx(
        max(sentences[0].gaps[-1].p_bad, sentences[1].gaps[0].p_bad), abs=1e-5
    )
    assert whole.predict(*texts)[0].score != pytest.approx(paragraph.score, abs=1e-3)


def test_a_paragraph_that_lacks_a_sentence_is_read_whole(whole, by_sentence):
    texts = [" ".join(SOURCES)], [" ".join(TRANSLATIONS[:2])]
    assert by_sentence.predict(*texts)[0].score == whole.predict(*texts)[0].score


@pytest.mark.parametrize(
    ("text", "pair", "count"),
    [
        ("Mr. Smith paid 3.5 dollars, e.g. in cash. J. Doe did not.", "ro-en", 2),
        ("Wir kommen am 3. Mai an. Danach geht es weiter.", "en-de", 2),
        ("Ven aquí. ¿Qué pasa?", "en-es", 2),
        ("今天下雨。我们不出门。", "en-zh", 2),
        ("वह घर गया। हम यहाँ हैं।", "en-hi", 2),
        ("Open file.txt or visit example.com today.", "ro-en", 1),
    ],
)
def test_where_sentences_end(text, pair, count):
    assert len(split_sentences(Segment.of("A", text, pair, False).row()["words"])) == count


WORDS = st.lists(st.sampled_from(["A", "b", "Long", ".", "?", "。", "好"]), min_size=1, max_size=12)


@given(WORDS, WORDS)
def test_no_word_is_lost_and_no_side_is_empty(source, words):
    row = Segment.of(" ".join(source), " ".join(words), None, True).row()
    rows = sentence_rows(row)
    for side in ["source_words", "words"]:
        assert all(one[side] for one in rows) and [word for one in rows for word in one[side]] == row[side]
