"""Draw the picture of docs/parafac2.md from the code on that page."""

import re
from pathlib import Path

page, names = Path(__file__).parents[1] / "docs/parafac2.md", {}
exec(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)[0], names)
names["figure"].savefig(page.with_suffix(".png"), dpi=90)
