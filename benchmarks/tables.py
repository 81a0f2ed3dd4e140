"""Print the tables of docs/claims.md that combine many entries of the result files."""

import json
import statistics

from common import RESULTS


def row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def ablations() -> list[str]:
    runs: dict[str, list[dict[str, float]]] = {}
    for key, scores in json.loads((RESULTS / "ablations.json").read_text()).items():
        if ", seed " in key:
            runs.setdefault(key.split(", seed ")[0], []).append(scores)
    lines = [row("", "Mean NMI", "Nearest bird", "Nearest dog"), row(*["---"] * 4)]
    for name, seeds in runs.items():
        columns = ([seed[key] for seed in seeds] for key in ("mean", "neighbours, cub", "neighbours, imagewoof"))
        lines.append(row(name, *(f"{statistics.mean(x):.1f} ({min(x):.1f} to {max(x):.1f})" for x in columns)))
    return lines


def representation() -> list[str]:
    heads = ("kNN, birds", "kNN, dogs", "Linear, birds", "Linear, dogs", "Part mIoU", "SEPIN@1 × 1000", "InfoNCE")
    lines = [row("", *heads), row(*["---"] * 8)]
    for name, scores in json.loads((RESULTS / "representation.json").read_text()).items():
        if "knn_cub" in scores:
            values = [scores[f"{task}_{folder}"] for task in ("knn", "linear") for folder in ("cub", "imagewoof")]
            cells = [f"{value:.1f}" for value in (*values, scores["part_seg_people"]["miou"])]
            sepin = scores["sepin"]
            lines.append(row(name, *cells, f"{1000 * sepin['info_nce']['1']:.2f}", f"{sepin['info_nce_loss']:.2f}"))
    return lines


if __name__ == "__main__":
    print("\n".join([*representation(), "", *ablations()]))
