"""The peers with an environment of their own, whose pins would otherwise bind ours."""

from __future__ import annotations

import subprocess
import sys
from pathlib import Path

from benchmarks import BenchmarkError

PACKAGES = {
    "LiteLLM": "litellm[proxy]==1.108.22",
    "switchyard": "nemo-switchyard==0.3.0",
    "codex-relay": "codex-relay==0.5.8",
}
OFFLINE = {
    "LITELLM_TELEMETRY_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "LITELLM_MODE": "PRODUCTION",  # or it looks for a .env file, which may hold real keys
    "LITELLM_LOG": "ERROR",
    "HF_HUB_OFFLINE": "1",
}


def install(name: str, folder: Path) -> Path:
    """Bring the environment in `folder` up to date, and return its interpreter."""
    python = folder.resolve() / "bin" / "python"
    if not python.exists():
        _uv("venv", "--python", sys.executable, str(folder))
    _uv("pip", "install", "--python", str(python), PACKAGES[name])
    return python


def _uv(*arguments: str) -> None:
    try:
        subprocess.run(["uv", "--quiet", *arguments], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise BenchmarkError(
            f"uv could not install a peer: {error}. Pass --no-litellm or --no-compiled."
        ) from error
