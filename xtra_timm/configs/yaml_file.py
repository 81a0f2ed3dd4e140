"""Reading a YAML file of settings, more strictly than PyYAML does."""

import re
from pathlib import Path
from typing import Any

import yaml

from ..errors import XtraError

MAX_BYTES = 65_536
MAX_VALUES = 10_000


class _Loader(yaml.SafeLoader):
    """Reads 1e-3 as a number and 2024-01-31 as text, as YAML 1.2 does."""


_Loader.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), None)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)


def setting_name(key: object) -> str:
    return str(key).replace("-", "_")


def _check_nodes(root: yaml.Node, path: Path) -> None:
    """Walk the document as its aliases expand it, since a few lines of them can stand for billions of values."""
    waiting, count = [root], 1
    while waiting:
        node, children = waiting.pop(), []
        if isinstance(node, yaml.SequenceNode):
            children = node.value
        elif isinstance(node, yaml.MappingNode):
            _check_keys(node, path)
            children = [child for pair in node.value for child in pair]
        count += len(children)
        if count > MAX_VALUES:
            raise XtraError(f"{path} holds over {MAX_VALUES} values when its aliases are expanded, which is the limit.")
        waiting += children


def _check_keys(mapping: yaml.MappingNode, path: Path) -> None:
    lines: dict[str, int] = {}
    for key in (key for key, _ in mapping.value if isinstance(key, yaml.ScalarNode)):
        name, line = setting_name(key.value), key.start_mark.line + 1
        if name in lines:
            raise XtraError(f"{path} gives {name!r} twice, on lines {lines[name]} and {line}. Keep one.")
        lines[name] = line


def read_yaml(path: Path) -> Any:
    """The file's one document, or None if it is empty."""
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise XtraError(f"{path} is over the limit of {MAX_BYTES // 1024} KiB for a config file.")
    try:
        loader = _Loader(content)
        root = loader.get_single_node()
        if root is None:
            return None
        _check_nodes(root, path)
        return loader.construct_document(root)
    except XtraError:
        raise
    except (yaml.YAMLError, ValueError, KeyError, RecursionError) as error:  # the others from values, and from nesting
        raise XtraError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
