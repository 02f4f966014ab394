"""Reads a user's Python file without running it: its names, its settings and the files that it needs."""

import ast
import symtable
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from edge_runner.core.errors import InputError, first_line
from edge_runner.core.files import MAX_SMALL_FILE_BYTES, check_file
from edge_runner.runtimes.function import SETTINGS, computed_setting


@dataclass(frozen=True)
class FunctionFile:
    path: Path
    source_code: bytes
    tree: ast.Module
    names: frozenset[str]
    """All that its top level mentions."""

    @classmethod
    def read(cls, path: Path) -> "FunctionFile":
        check_file(path, MAX_SMALL_FILE_BYTES)
        code = path.read_bytes()
        try:
            tree = ast.parse(code, path)
            names = symtable.symtable(ast.unparse(tree), str(path), "exec").get_identifiers()
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            cause = f"{path} is not valid Python ({first_line(error)})."
            raise InputError(cause, "Correct it, and save it as UTF-8.") from error
        return cls(path, code, tree, frozenset(names))

    @property
    def functions(self) -> list[str]:
        return [node.name for node in self.tree.body if isinstance(node, ast.FunctionDef)]

    def may_define(self, name: str) -> bool:
        imports_all = any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(self.tree))
        return name in self.names or imports_all

    def settings(self) -> dict[str, object]:
        found = {}
        for node in self.tree.body:
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                for name in set(map(ast.unparse, targets)).intersection(SETTINGS):
                    try:
                        found[name] = ast.literal_eval(node.value)
                    except (ValueError, TypeError) as error:
                        raise computed_setting(self.path, name) from error
        return found

    def neighbours(self) -> list[Path]:
        """The Python files in its folder that it imports, directly or through one another."""
        folder, found, trees = self.path.parent, {self.path}, [self.tree]
        while trees:
            for name in set(_imported_names(trees.pop())):
                files = {*folder.glob(f"{name}.py"), *(folder / name).rglob("*.py")} - found
                found |= files
                for file in files:
                    # One that cannot be read fails when it is imported, if it ever is.
                    with suppress(SyntaxError, ValueError, OSError):
                        trees.append(ast.parse(file.read_bytes()))
        return sorted(file for file in found - {self.path} if file.is_file())


def _imported_names(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
