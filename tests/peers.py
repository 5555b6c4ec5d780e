"""The outside programs that interop tests drive: how each is found, and how it is installed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

FOLDER = Path(os.environ.get("DSHPY_PEERS") or Path.home() / ".cache/dshpy-test-peers")
DEBIAN = {"git": "git", "openssl": "openssl", "gcc": "gcc", "make": "make", "npm": "npm"}
DEBIAN |= {"setpriv": "util-linux", "/usr/bin/python3": "python3"}
DEBIAN |= {"tinyproxy": "tinyproxy-bin", "/usr/sbin/nginx": "nginx-light"}
CONDA = {"python3.9": "python=3.9", "llama-server": "llama.cpp=9222=cpu*"}
CONDA |= {"python3.14": "python=3.14", "ollama": "ollama=0.24.0=cpu*"}
MODEL = "smol360.gguf"

STANDARD = [*DEBIAN, "python3.9", "python3.14"]
REAL_MODEL = ["llama-server", "ollama", MODEL]


def find(name):
    if name in DEBIAN:
        return shutil.which(name)
    path = FOLDER / name / "bin" / name if name in CONDA else FOLDER / name
    return str(path) if path.exists() else None


def install(names):
    missing = [name for name in names if not find(name)]
    if packages := sorted({DEBIAN[name] for name in missing if name in DEBIAN}):
        apt = ["sudo"] * bool(os.geteuid()) + ["apt-get", "-qq", "-y"]
        _run(*apt, "update")
        _run(*apt, "install", "--no-install-recommends", *packages)
    for name in CONDA.keys() & missing:
        _run("micromamba", "create", "-qy", "-p", FOLDER / name, "-c", "conda-forge", CONDA[name])
    if MODEL in missing:
        _make_model()


def _make_model():
    """SmolLM2-360M-Instruct, by Hugging Face (Apache 2.0), converted for llama.cpp."""
    tools, weights = FOLDER / "converter/bin", FOLDER / "weights"
    files = ["config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"]
    _run(sys.executable, "-m", "venv", tools.parent)
    _run(tools / "pip", "install", "-q", "gguf==0.19.0", "huggingface_hub")
    source = "HuggingFaceTB/SmolLM2-360M-Instruct"
    _run(tools / "hf", "download", source, *files, "--local-dir", weights)
    _run(
        tools / "python", Path(__file__).parent / "real_model/to_gguf.py", weights, weights / MODEL
    )
    (weights / MODEL).rename(FOLDER / MODEL)


def _run(*command):
    if not shutil.which(command[0]):
        sys.exit(f"{command[0]} is needed to install the outside programs. Put it on PATH.")
    subprocess.run(command, check=True)
