"""Sphinx's settings for `make docs`. The source is the whole checkout, so links work as on disk."""

import re

project = "queuety_async"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinxcontrib.mermaid"]
root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "docs/**", "workers/README.md"]

html_theme = "furo"
html_title = project
html_show_copyright = False
html_copy_source = False

myst_heading_anchors = 4
myst_fence_as_directive = ["mermaid"]

default_role = "code"
autodoc_default_options = {"members": True, "undoc-members": True}
autodoc_member_order = "groupwise"
python_use_unqualified_type_names = True
maximum_signature_line_length = 100
toc_object_entries_show_parents = "hide"


def add_navigation(app, name, source):
    """Make the sidebar of the README's tables of pages, so that there is one list to keep."""
    if name != root_doc:
        return
    _, manual = source[0].split("\n## Manual\n")
    for section in manual.split("\n### ")[1:]:
        caption = section.partition("\n")[0]
        pages = [f"{title} <{page}>" for title, page in re.findall(r"\[(.+?)\]\((.+?)\)", section)]
        source[0] += "\n".join(
            ["\n```{toctree}", ":hidden:", f":caption: {caption}", *pages, "```"]
        )


def setup(app):
    app.connect("source-read", add_navigation)
