"""Copies into an unpacked wheel the licences of the conda packages whose code it holds."""

import argparse
import json
import re
import shutil
import sys
from pathlib import Path
from typing import Any

OUR_LIBRARIES = {"libshmccl", "libnccl"}
# No file of the wheel shows these: their headers are compiled in.
HEADER_PACKAGES = {"cuda-cccl_linux-64", "cuda-nvtx-dev"}
PREFACE = """\
This wheel holds code of these conda-forge packages. The licence of each is in the folder of its name.
The shared libraries are separate files, which may be replaced. Each package's folder also has the recipe
that built it, which names its source.

"""


def library_of(path: str | Path) -> str | None:
    """A shared library's name, without its version and the hash that auditwheel adds."""
    match = re.fullmatch(r"(lib.+?)(-[0-9a-f]{8})?\.so\.[0-9.]+", Path(path).name)
    return match[1] if match else None


def copy_notice(package: dict[str, Any], notices: Path) -> str:
    """Returns its line for the index."""
    name = f"{package['name']}-{package['version']}"
    info = Path(package["extracted_package_dir"], "info")
    if not (info / "licenses").is_dir():
        sys.exit(f"add_notices: the package {name} has no licence in {info}")
    shutil.copytree(info / "licenses", notices / name)
    for recipe in [*info.glob("recipe/meta.yaml"), *info.glob("recipe/recipe.yaml")]:
        shutil.copy(recipe, notices / name)
    return f"{name} (build {package['build']}): {package['license']}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wheel", type=Path, help="the unpacked wheel")
    parser.add_argument("environments", type=Path, nargs="+", help="the conda environments that built it")
    arguments = parser.parse_args()

    bundled = {name for file in arguments.wheel.rglob("*") if (name := library_of(file))} - OUR_LIBRARIES
    notices = next(arguments.wheel.glob("*.dist-info")) / "licenses"
    unowned = set(bundled)
    lines = []
    for environment in arguments.environments:
        for record in environment.glob("conda-meta/*.json"):
            package = json.loads(record.read_text())
            files = [file for file in package["files"] if not (environment / file).is_symlink()]
            owned = bundled.intersection(map(library_of, files))
            unowned -= owned
            if owned or package["name"] in HEADER_PACKAGES:
                lines.append(copy_notice(package, notices))
    if unowned:
        sys.exit(f"add_notices: the wheel holds {', '.join(sorted(unowned))}, which came from no package")
    (notices / "NOTICE").write_text(PREFACE + "".join(sorted(lines)))


if __name__ == "__main__":
    main()
