"""The measurements behind the `large` and `qe-bert-large` profiles. Each job prints one line of JSON."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from measuring import run_job, seconds, training_rate

import qe_mtl_nb as qe
from qe_mtl_nb.data.corpus_table import CORPORA

MAIN_METRICS = ("pearson", "words_mcc")


def _splits(pair: str, train_rows: int, dev_rows: int) -> dict[str, Any]:
    corpus = qe.load_corpus(pair)
    return {"train": corpus["train"].select(range(train_rows)), "dev": corpus["dev"].select(range(dev_rows))}


def trial(train_rows: int, **fields: Any) -> dict[str, float]:
    """Dev metrics after a short run on Et-En, with some fields of the profile changed."""
    recipe = qe.Recipe.preset("large", evaluate_every=10_000, **fields)
    metrics = qe.train(_splits("et-en", train_rows, 1000), recipe).card.dev_metrics
    return {name: metrics[name] for name in MAIN_METRICS}


def _pretrained_encoder(pair: str, train_rows: int, recipe: qe.Recipe, folder: Path) -> str:
    records = CORPORA[f"wmt19/{pair}"].splits["train"].records()[:train_rows]
    source, target = folder / "source", folder / "post_edit"
    for file in (source, target):
        file.write_text("".join(f"{record.cells[file.name]}\n" for record in records), "utf-8")
    qe.pretrain(source, target, recipe, folder / "encoder", pair=pair, tokenized=True)
    return str(folder / "encoder")


def qe_bert_trial(pair: str, train_rows: int, pretrained: bool = False, **fields: Any) -> dict[str, float]:
    """Dev metrics of QE BERT's last checkpoint after a short run on WMT19, perhaps pre-trained on the same rows."""
    recipe = qe.Recipe.preset("qe-bert-large", evaluate_every=10_000, **fields)
    with TemporaryDirectory() as folder:
        if pretrained:
            recipe = recipe.model_copy(update={"encoder": _pretrained_encoder(pair, train_rows, recipe, Path(folder))})
        return qe.train(_splits(f"wmt19/{pair}", train_rows, 1000), recipe).card.dev_metrics


def vectors(steps: int, dev_rows: int) -> dict[str, float]:
    """The same Ro-En run three times: keeping no vectors, with an empty store, and with a full one."""
    splits = _splits("ro-en", 16 * (steps + 1), dev_rows)
    figures = {}

    def train(way: str) -> None:
        metrics = qe.train(splits, qe.Recipe.preset("large"), progress=False).card.dev_metrics
        figures.update({f"{way}_{name}": metrics[name] for name in MAIN_METRICS})

    def measure(way: str) -> None:
        figures[f"{way}_rows_per_second"] = training_rate(lambda: train(way))

    with TemporaryDirectory() as folder:
        os.environ["QE_MTL_CACHE"] = folder
        for way, gigabytes in {"none": "0", "empty": "10", "full": "10"}.items():
            os.environ["QE_MTL_VECTORS_GB"] = gigabytes
            figures[f"{way}_seconds"] = seconds(lambda way=way: measure(way))
    return figures


if __name__ == "__main__":
    run_job(trial, qe_bert_trial, vectors)
