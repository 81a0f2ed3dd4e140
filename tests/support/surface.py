"""What a program can rely on: import paths, signatures, result fields, model names and flags."""

import argparse
import dataclasses
import importlib
import inspect

import timm

from xtra_timm import cli

PATHS = {
    "xtra_timm": "FactorOutput PartPredictor XtraError XtraVisionTransformer add_factor_tokens",
    "xtra_timm.cli": "main",
    "xtra_timm.downstream": "load_run",
    "xtra_timm.errors": "UnreadablePicture XtraError",
    "xtra_timm.evaluation": (
        "evaluate_factors evaluate_knn evaluate_linear evaluate_part_seg evaluate_parts evaluate_sepin "
        "knn_accuracy patch_tokens read_dataset score_labels sepin_scores"
    ),
    "xtra_timm.export": "save_model",
    "xtra_timm.layers": "Aggregated AggregationBlock",
    "xtra_timm.losses": "factor_loss info_nce_loss volume_loss",
    "xtra_timm.models": "FactorOutput XtraVisionTransformer add_factor_tokens",
    "xtra_timm.models.vct_model": "ConceptLayers VctModel",
    "xtra_timm.models.vct_scenes": "background_token decompose recombine",
    "xtra_timm.predict": "PartPredictor Parts labels_from_maps",
    "xtra_timm.training": "FitSettings fit",
    "xtra_timm.training.fitting": "FitSettings fit",
    "xtra_timm.visualize": "overlay",
    "xtra_timm.visualize.overlay": "overlay",
}


def parameters(function):
    """Each parameter's name, kind and default, in order."""
    rows = []
    for parameter in inspect.signature(function).parameters.values():
        default = "required" if parameter.default is parameter.empty else repr(parameter.default)
        rows.append(f"{parameter.name} {parameter.kind.name} {default}")
    return rows


def signatures():
    found = {}
    for module, names in PATHS.items():
        for name in names.split():
            thing, path = getattr(importlib.import_module(module), name), f"{module}.{name}"
            is_error = inspect.isclass(thing) and issubclass(thing, Exception)
            found[path] = [] if is_error else parameters(thing)
            if inspect.isclass(thing) and not dataclasses.is_dataclass(thing):
                for method, function in inspect.getmembers(thing, inspect.isfunction):
                    is_public = method == "__call__" or not method.startswith("_")
                    if is_public and function.__module__.startswith("xtra_timm"):
                        found[f"{path}.{method}"] = parameters(function)
    return found


def _flags(parser):
    found = {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                found |= _flags(command)
            continue
        for flag in action.option_strings or [action.metavar or action.dest]:
            found[f"{parser.prog} {flag}"] = {
                "nargs": action.nargs,
                "default": repr(action.default),
                "required": action.required,
                "choices": list(action.choices or ()),
            }
    return found


def flags():
    parser = argparse.ArgumentParser(prog="xtra")
    commands = parser.add_subparsers()
    for _, module in inspect.getmembers(cli, inspect.ismodule):
        if module.__name__.startswith("xtra_timm.cli.") and hasattr(module, "register"):
            module.register(commands)
    return _flags(parser)


def model_names():
    return timm.list_models(["xtra_*", "vct_*"], include_tags=True)
