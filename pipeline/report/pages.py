"""Fill a page's template. Every value is escaped, and a page loads nothing from outside."""

import base64
import math
from typing import Any

import jinja2


def render(template: str, package: str = "pipeline.report", **values: Any) -> str:
    """`template` is in the `templates` folder of `package`, and extends "page.html"."""
    loaders = [jinja2.PackageLoader(name) for name in (package, "pipeline.report")]
    pages = jinja2.Environment(
        loader=jinja2.ChoiceLoader(loaders),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {"number": number, "percent": percent, "count": "{:,}".format}
    return pages.get_template(template).render(values)


def data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def number(value: float, sign: str = "-") -> str:
    """A score with about three digits that matter, and never fewer than its whole part."""
    magnitude = math.floor(math.log10(abs(value))) if abs(value) > 1e-9 else 2
    decimals = max(2 - magnitude, 0) if magnitude >= 0 else max(1 - magnitude, 2)
    return f"{value:{sign}z,.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def percent(share: float, sign: str = "-") -> str:
    decimals = 1 if 0 < abs(share) < 0.1 or 0.995 <= share < 1 else 0
    return f"{share:{sign}z,.{decimals}%}".replace("-", "\N{MINUS SIGN}")
