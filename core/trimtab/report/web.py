"""Fills in the templates of the HTML reports."""

from collections.abc import Callable

import jinja2

from trimtab.report.text_safety import printable


def rendered(template: str, filters: dict[str, Callable[..., str]], **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("trimtab.report", "assets"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= filters
    page = environment.get_template(template).render(values)
    # In ASCII the page survives whatever encoding a shell's `>` gives it.
    return page.encode("ascii", "xmlcharrefreplace").decode()
