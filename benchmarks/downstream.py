"""UPerNet on people/, and Mask R-CNN overfitting four pictures of coco/, with the small model."""

import json
import shutil
from pathlib import Path

from common import Results, arguments, xtra


def few_pictures(coco: Path, folder: Path, count: int = 4) -> Path:
    """A data set whose two splits are both the first few training pictures."""
    content = json.loads((coco / "annotations" / "instances_train2017.json").read_text())
    content["images"] = sorted(content["images"], key=lambda image: image["id"])[:count]
    ids = {image["id"] for image in content["images"]}
    content["annotations"] = [a for a in content["annotations"] if a["image_id"] in ids]
    for split in ("train2017", "val2017", "annotations"):
        (folder / split).mkdir(parents=True, exist_ok=True)
    for split in ("train2017", "val2017"):
        (folder / "annotations" / f"instances_{split}.json").write_text(json.dumps(content))
        for image in content["images"]:
            shutil.copyfile(coco / "train2017" / image["file_name"], folder / split / image["file_name"])
    return folder


if __name__ == "__main__":
    args = arguments(__doc__).parse_args()
    results, folder = Results("downstream", args.fresh), args.cache / "downstream"
    for job in filter(results.lacks, ("segment", "detect")):
        data = args.data / "people" if job == "segment" else few_pictures(args.data / "coco", folder / "few")
        flags = ["-o", folder / job, "--config", f"{job}_cpu", "--json", "--overwrite"]
        results[job] = json.loads(xtra("finetune", job, data, *flags))
