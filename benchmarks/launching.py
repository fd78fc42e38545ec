"""Starts a benchmark's jobs, each in a process of its own. The working folder must be the repository's root."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

SCRATCH = Path("runs/bench").absolute()


def job(script: str, name: str, **arguments: Any) -> Any:
    python = Path(".venv-peer/bin/python").absolute() if script == "peer" else Path(sys.executable)
    path = Path(f"benchmarks/{script}.py").absolute()
    command = [str(python), str(path), name, json.dumps(arguments, default=os.fspath)]
    done = subprocess.run(command, cwd=SCRATCH, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    last_line = done.stdout.splitlines()[-1]
    print(script, name, last_line)
    return json.loads(last_line)


def encoder_for_peer(name: str) -> str:
    """The folder of a hub model, with the files that the peer's older transformers reads."""
    files = ["config.json", "model.safetensors", "sentencepiece.bpe.model", "tokenizer.json"]
    return snapshot_download(name, allow_patterns=files)
