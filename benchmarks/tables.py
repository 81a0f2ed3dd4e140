"""Print the tables of docs/claims.md that combine many entries of the result files."""

import json
import statistics

from common import RESULTS


def row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def ablations() -> list[str]:
    runs: dict[str, list[float]] = {}
    for key, scores in json.loads((RESULTS / "unmixing.json").read_text()).items():
        if ", seed " in key:
            runs.setdefault(key.split(", seed ")[0], []).append(scores["nmi"])
    lines = [row("", "NMI", "Seeds"), row(*["---"] * 3)]
    for name, seeds in runs.items():
        lines.append(row(name, f"{statistics.mean(seeds):.1f}", ", ".join(f"{nmi:.1f}" for nmi in seeds)))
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
