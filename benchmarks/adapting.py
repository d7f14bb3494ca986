"""The learning curve from H100 to H200 on GEMM: adapting beside training from nothing, on the H200's test fifth."""

from random import Random

import numpy as np
from held_out import efficiency

from predictor.data.storage import bundled_datasets, load_dataset
from predictor.learning.training import train

DRAWS = 3


def main() -> None:
    training, test = load_dataset(*(path for path in bundled_datasets() if "gemm" in path.name)).split()
    old, new = ([sweep for sweep in training.sweeps if sweep.device.name == name] for name in ("h100", "h200"))
    test = test.subset(sweep for sweep in test.sweeps if sweep.device.name == "h200")
    base = train(training.subset(old))
    print(f"the H100 model, unadapted: {efficiency(test, base):.4f}; below, the mean of {DRAWS} random draws")
    for count in (25, 50, 100, 200, 400):
        draws = [training.subset(Random(seed).sample(new, count)) for seed in range(DRAWS)]
        adapted = [efficiency(test, train(draw, base=base)) for draw in draws]
        fresh = [efficiency(test, train(draw, quick=True)) for draw in draws]
        print(
            f"{count} H200 problems: adapted {np.mean(adapted):.4f} ({min(adapted):.4f} to {max(adapted):.4f}), "
            f"from nothing {np.mean(fresh):.4f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
