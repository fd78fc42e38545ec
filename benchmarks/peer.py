"""Time TransQuest's two models, through its own interface. Runs in the peer's environment."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from measuring import BATCH_SIZE, run_job, scoring_rate, training_rate
from transquest.algo.sentence_level.monotransquest.run_model import MonoTransQuestModel
from transquest.algo.word_level.microtransquest.run_model import MicroTransQuestModel


def _model(level: str, encoder: str) -> Any:
    gpu = torch.cuda.is_available()
    settings = {
        "max_seq_length": {"sentence": 128, "word": 200}[level],
        "train_batch_size": BATCH_SIZE,
        "eval_batch_size": BATCH_SIZE,
        "num_train_epochs": 1,
        "fp16": gpu,
        # Starting worker processes would cost more than they save on so few rows.
        "use_multiprocessing": False,
        "dataloader_num_workers": 0,
        "no_save": True,
        "no_cache": True,
        "overwrite_output_dir": True,
        "silent": True,
    }
    if level == "sentence":
        return MonoTransQuestModel(
            "xlmroberta", encoder, num_labels=1, use_cuda=gpu, args=settings | {"regression": True}
        )
    return MicroTransQuestModel("xlmroberta", encoder, labels=["OK", "BAD"], use_cuda=gpu, args=settings | {"tag": "_"})


def _columns(level: str, row: dict[str, Any]) -> dict[str, Any]:
    if level == "sentence":
        return {"text_a": row["source"], "text_b": row["translation"], "labels": row["da"]}
    tags = row["gap_tags"] + row["tags"]
    tags[::2], tags[1::2] = row["gap_tags"], row["tags"]
    lists = {"source": row["source_words"], "target": row["words"], "source_tags": row["source_tags"]}
    return {name: " ".join(items) for name, items in (lists | {"target_tags": tags}).items()}


def train(level: str, encoder: str, rows: str) -> dict[str, float]:
    model = _model(level, encoder)
    table = pd.DataFrame(_columns(level, row) for row in json.loads(Path(rows).read_text()))
    unused_but_required = {"eval_data": table} if level == "word" else {}
    # In float16 the peer skips the optimiser when a gradient overflows. Such a batch counts too.
    batches: list[None] = []
    model.model.register_forward_hook(lambda *_: batches.append(None))
    rate = training_rate(lambda: model.train_model(table, **unused_but_required), lambda: len(batches))
    return {"rows_per_second": rate}


def score(level: str, encoder: str, rows: str) -> dict[str, float]:
    texts = [list(_columns(level, row).values())[:2] for row in json.loads(Path(rows).read_text())]
    return {"rows_per_second": scoring_rate(_model(level, encoder).predict, texts)}


if __name__ == "__main__":
    run_job(train, score)
