"""Names omx's own folders. The hook needs them even when no other library can be imported."""

from pathlib import Path

import platformdirs


def config_folder() -> Path:
    return platformdirs.user_config_path("omx-cli", appauthor=False)


def state_folder() -> Path:
    return platformdirs.user_state_path("omx-cli", appauthor=False)
