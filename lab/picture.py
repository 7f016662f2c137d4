"""`python -m lab.picture`: runs the demo, and saves what it shows as the README's picture."""

import asyncio
import re
from pathlib import Path

from rich.console import Console

from shadowpost.engine.local_engine import LocalEngine
from shadowpost.sandbox import demo

SVG_PATH = Path(__file__).parents[1] / "docs" / "demo.svg"

if __name__ == "__main__":
    console = Console(record=True, width=150)
    asyncio.run(demo.run_demo(LocalEngine(), console))
    svg = console.export_svg(title="shadowpost demo")
    SVG_PATH.write_text(re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.S), "utf-8")  # no remote fonts
