"""Build the manual with: sphinx-build docs build/docs"""

import cupool

project = "cupool"
release = cupool.__version__
html_show_copyright = False

extensions = ["sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["figures", "*-table.rst"]
default_role = "literal"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
