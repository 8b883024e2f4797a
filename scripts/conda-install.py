# Installs one package from conda-forge, with conda's own library, for CI on a machine that has no micromamba.
# Usage: python3 scripts/conda-install.py PREFIX PACKAGE

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def main(prefix, package):
    records = await solve(["conda-forge"], [package], virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)


asyncio.run(main(*sys.argv[1:]))
