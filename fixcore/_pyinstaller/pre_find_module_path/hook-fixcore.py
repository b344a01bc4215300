"""An editable install is not on the search path."""

from pathlib import Path
from typing import Any

import fixcore


def pre_find_module_path(api: Any) -> None:
    api.search_dirs = [str(Path(fixcore.__file__).parent.parent)]
