"""Peak memory of kNN against as many synthetic features as ImageNet has, 1.28 M x 768."""

import resource
import time

import torch
from common import Results, arguments

from xtra_timm.evaluation import knn_accuracy

TRAIN, TEST, DIM, CLASSES = 1_281_167, 4096, 768, 1000  # queries go in chunks of 4096, so more only take longer

if __name__ == "__main__":
    results = Results("knn_scale", arguments(__doc__, data=False).parse_args().fresh)
    if results.lacks("knn"):
        torch.manual_seed(0)
        centres, labels = torch.randn(CLASSES, DIM), torch.randint(CLASSES, (TRAIN + TEST,))
        features = torch.empty(len(labels), DIM, dtype=torch.half)
        for rows, classes in zip(features.split(10_000), labels.split(10_000)):
            rows.copy_(centres[classes] + 3 * torch.randn(rows.shape))
        start = time.perf_counter()
        top1 = knn_accuracy(features[TEST:], labels[TEST:], features[:TEST], labels[:TEST])["20"]
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        results["knn"] = {"top1": top1, "seconds": time.perf_counter() - start, "peak_gb": peak}
