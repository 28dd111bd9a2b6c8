"""Each built-in algorithm is written with only what a user has."""

import ast
import inspect
import sys

import pytest

import fastq as fq

AGENTS = [getattr(fq.agents, name) for name in fq.agents.__all__]
BASES = {base for agent in AGENTS for base in agent.__mro__ if issubclass(base, fq.Agent)} - {fq.Agent}
MODULES = sorted({base.__module__ for base in BASES})


def nodes(module, kind):
    return [x for x in ast.walk(ast.parse(inspect.getsource(sys.modules[module]))) if isinstance(x, kind)]


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


@pytest.mark.parametrize("module", MODULES)
def test_it_imports_only_public_names(module):
    imported = {x.name for node in nodes(module, ast.ImportFrom) if node.module.startswith("fastq") for x in node.names}
    assert imported <= set(fq.__all__)
    libraries = [x.name for node in nodes(module, ast.Import) for x in node.names]
    libraries += [node.module for node in nodes(module, ast.ImportFrom) if not node.module.startswith("fastq")]
    assert {name.split(".")[0] for name in libraries} <= {"numpy", *sys.stdlib_module_names}


@pytest.mark.parametrize("module", MODULES)
def test_it_uses_no_private_name_but_its_own(module):
    own = {x.name for x in nodes(module, ast.FunctionDef)}
    own |= {x.id for x in nodes(module, ast.Name) if isinstance(x.ctx, ast.Store)}
    own |= {x.attr for x in nodes(module, ast.Attribute) if isinstance(x.ctx, ast.Store)}
    of_named_tuples = {"_replace"}
    assert {x.attr for x in nodes(module, ast.Attribute) if is_private(x.attr)} <= own | of_named_tuples


@pytest.mark.parametrize("module", MODULES)
def test_it_overrides_no_private_method(module):
    for _, cls in inspect.getmembers(sys.modules[module], inspect.isclass):
        inherited = {name for base in cls.__mro__[1:] if base.__module__ != module for name in vars(base)}
        assert cls.__module__ != module or not [name for name in inherited & vars(cls).keys() if is_private(name)]
