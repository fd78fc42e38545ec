"""Starts a benchmark's jobs, each in a process of its own. The working folder must be the repository's root."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

SCRATCH = Path("runs/bench").absolute()
# Most laptops have no AVX-512. These keep torch and its two matrix libraries from using it.
ONLY_AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


def job(script: str, name: str, only_avx2: bool = False, **arguments: Any) -> Any:
    python = Path(".venv-peer/bin/python").absolute() if script == "peer" else Path(sys.executable)
    path = Path(f"benchmarks/{script}.py").absolute()
    command = [str(python), str(path), name, json.dumps(arguments, default=os.fspath)]
    environment = os.environ | ONLY_AVX2 if only_avx2 else None
    done = subprocess.run(command, cwd=SCRATCH, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr[-2000:])
    last_line = done.stdout.splitlines()[-1]
    print(script, name, last_line)
    return json.loads(last_line)


def encoder_for_peer(name: str) -> str:
    """The folder of a hub model, with the files that the peer's older transformers reads."""
    files = ["config.json", "model.safetensors", "sentencepiece.bpe.model", "tokenizer.json"]
    return snapshot_download(name, allow_patterns=files)
