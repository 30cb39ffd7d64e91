"""Compiles the base image's Python files, since that image ships with no bytecode.

Under a read-only root, every process of a thinker would otherwise compile all that it imports.
"""

import compileall
import importlib.util
import re
import site
import sysconfig

if __name__ == "__main__":
    sglang = importlib.util.find_spec("sglang")
    if sglang is None:
        raise SystemExit("The base image's python3 has no SGLang.")
    # SGLang is a checkout, outside site-packages.
    folders = {sysconfig.get_path("stdlib"), *site.getsitepackages()}
    for folder in folders.union(sglang.submodule_search_locations or ()):
        # Failures are ignored: packages carry templates, and files for other Pythons.
        compileall.compile_dir(folder, rx=re.compile("/tests?/"), quiet=2, workers=0)
