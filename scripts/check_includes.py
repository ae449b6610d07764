"""Fails if a file in src includes one from a later layer, or from another feature of its own layer."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = [
    {"rules"},
    {"pg"},
    {"exec"},
    {"table"},
    {"store"},
    {"runlog"},
    {"snapshot", "lookup", "admin"},
    {"capture"},
    {"jobs"},
    {"citus"},
    {"module.cpp"},
]
DEPTHS = {folder: depth for depth, layer in enumerate(LAYERS) for folder in layer}


def problems(src: Path) -> Iterator[str]:
    for path in sorted([*src.rglob("*.h"), *src.rglob("*.cpp")]):
        name = path.relative_to(src)
        folder = name.parts[0]
        if folder not in DEPTHS:
            yield f"src/{name} is in no layer"
            continue
        for header in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE):
            other = Path(header).parts[0]
            if not (src / header).exists():
                if folder == "rules":
                    yield f"src/{name} includes the server's {header}"
            elif other != folder and DEPTHS.get(other, 0) >= DEPTHS[folder]:
                yield f"src/{name} includes {header}, which is not in an earlier layer"


if __name__ == "__main__":
    sys.exit("\n".join(problems(Path("src"))) or None)
