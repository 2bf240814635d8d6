"""The order in which a person lists files."""

import re
from pathlib import Path

from natsort import natsort_keygen, ns


def natural_key(path: Path) -> tuple:
    """Sorts 9 before 10 and 0.25 before 0.5, whatever the case. In "frame.10" no decimal begins."""
    name = re.sub(r"(?<!\d)\.", "_", (path.parent / path.stem).as_posix().replace(",", "."))
    return natsort_keygen(alg=ns.FLOAT | ns.IGNORECASE)(name)
