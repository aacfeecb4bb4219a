"""Draw the manual's pictures from its own code: python docs/tools/pictures.py [PAGE.md ...].

A picture is the current figure after the Python block that it follows. Look at each one that
changes, since its caption says what it shows.
"""

import re
import sys
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt

DOCS = Path(__file__).resolve().parents[1]
BLOCK = re.compile(
    r"```python\n(.*?)```(?:\n\n```text\n.*?```)?(?:\n\n!\[[^\]]*\]\((pictures/[\w-]+\.png)\))?",
    re.DOTALL,
)
DPI = 100


def draw(page: Path) -> None:
    """Run a page's blocks as far as its last picture, and save each picture."""
    blocks = BLOCK.findall(page.read_text(encoding="utf-8"))
    last = max((at for at, (_, picture) in enumerate(blocks) if picture), default=-1)
    namespace: dict[str, object] = {}
    with TemporaryDirectory() as folder, chdir(folder):
        for code, picture in blocks[: last + 1]:
            exec(compile(code, page.name, "exec"), namespace)
            if picture:
                if not plt.get_fignums():
                    raise SystemExit(f"The block before {picture} in {page.name} draws nothing.")
                plt.savefig(DOCS / picture, dpi=DPI, metadata={"Software": None})
            plt.close("all")


def main(names: list[str]) -> None:
    """Draw the pictures of the named pages, or of every page."""
    plt.switch_backend("agg")
    for page in [DOCS / Path(name).name for name in names] or sorted(DOCS.glob("*.md")):
        draw(page)


if __name__ == "__main__":
    main(sys.argv[1:])
