"""The package as a whole: its layers, and what it is like once installed."""

import ast
import graphlib
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import hatchling.build
import pytest

ROOT = Path(__file__).parents[1]
LAYERS = [
    {"runtime"},
    {"compiler"},
    {"io"},
    {"model"},
    {"plan", "envs"},
    {"agents"},
    {"simulate"},
    {"train"},
    {"results"},
    {"train.train", "train.sweep"},  # the two verbs, which hand back results
    {"cli", "__main__"},
]


def modules():
    """Each module, with the modules of fastq that it imports."""
    files = {
        ".".join(x.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): x
        for x in ROOT.glob("fastq/**/*.py")
    }
    for name, file in files.items():
        imports = [node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.ImportFrom)]
        named = {(node.module, f"{node.module}.{alias.name}") for node in imports for alias in node.names}
        yield name, {inner if inner in files else outer for outer, inner in named if outer in files}


def layer(module):
    parts = module.split(".")[1:]
    return max((i for i, names in enumerate(LAYERS) if names & {".".join(parts[:2]), *parts[:1]}), default=len(LAYERS))


def test_imports_point_down():
    assert [(name, x) for name, imported in modules() for x in imported if layer(x) > layer(name)] == []


def test_imports_make_no_circle():
    graph = dict(modules())
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(graph)


def test_importing_loads_nothing_heavy():
    heavy = "scipy.sparse", "scipy.linalg", "scipy.stats", "matplotlib", "pandas", "gymnasium", "tqdm", "numba.cuda"
    heavy += "loky", "psutil"
    code = f"import fastq, sys; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).strip() == "[]"


@pytest.mark.parametrize("command", ["solve", "train"])
def test_a_wheel_runs_outside_the_checkout_and_writes_nothing_there(command, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    site = tmp_path / "site"
    zipfile.ZipFile(tmp_path / hatchling.build.build_wheel(str(tmp_path))).extractall(site)
    installed = set(site.rglob("*"))
    assert site / "fastq/py.typed" in installed

    code = f"import fastq.cli; print(fastq.__file__); fastq.cli.main(['{command}', 'cliff-walking'])"
    environment = os.environ | {"PYTHONPATH": str(site), "PYTHONDONTWRITEBYTECODE": "1"}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True)
    assert printed.startswith(str(site)) and "48 states" in printed
    assert set(site.rglob("*")) == installed


def test_llvm_and_the_internals_of_numba_are_imported_by_the_compiler_alone():
    def imports(file):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                yield from (f"{getattr(node, 'module', '')}.{x.name}".lstrip(".") for x in node.names)

    internals = "llvmlite", "numba.core", "numba.extending", "numba.np", "numba.cpython", "numba.misc", "numba.types"
    files = [x for x in ROOT.glob("fastq/**/*.py") if x.parent.name != "compiler"]
    assert [(x.name, name) for x in files for name in imports(x) if name.startswith(internals)] == []
