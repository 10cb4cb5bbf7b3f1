import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pcgan.evaluation

PACKAGE = Path(pcgan.evaluation.__file__).parent
MODULES = {
    ".".join(path.relative_to(PACKAGE.parents[1]).with_suffix("").parts): path
    for path in PACKAGE.rglob("*.py")
}


def find_imports(module):
    """Yield the modules of the package that `module` imports, even lazily or only for typing."""
    for node in ast.walk(ast.parse(MODULES[module].read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                name = alias.name
                if isinstance(node, ast.ImportFrom):
                    relative_name = "." * node.level + ".".join(filter(None, [node.module, name]))
                    name = resolve_name(relative_name, module.rpartition(".")[0])
                parent = name.rpartition(".")[0]
                candidates = name, f"{name}.__init__", parent, f"{parent}.__init__"
                yield from [candidate for candidate in candidates if candidate in MODULES][:1]


def test_there_is_no_import_cycle():
    graph = {module: set(find_imports(module)) for module in MODULES}
    order = list(TopologicalSorter(graph).static_order())  # raises CycleError
    assert graph["pcgan.evaluation.__init__"]
    assert sorted(order) == sorted(MODULES)


def test_scoring_does_not_import_the_report():
    scoring = [module for module in MODULES if ".scoring." in module]
    imported = {name.split(".")[2] for module in scoring for name in find_imports(module)}
    assert "scoring" in imported
    assert not imported & {"report", "pipeline", "__init__"}
