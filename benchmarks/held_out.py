"""On the H100's test fifth: efficiency under a budget of configs, without split-K, and from the C header."""

from embedding import header_picks

from predictor import Model, get_device, rank
from predictor.data.dataset import Dataset
from predictor.data.storage import bundled_datasets, load_dataset
from predictor.evaluation.pickers import Answer
from predictor.evaluation.scoring import average, score
from predictor.formats.c.header import c_header
from predictor.training.training import train

BUDGETS = (1, 4, 8, 16, 32, 64, 128, None)


def efficiency(test: Dataset, model: Model, **limits: object) -> float:
    picks = (rank(sweep.problem, sweep.device, top=1, model=model, **limits) for sweep in test.sweeps)
    return average(test, score(test, [Answer([pick.config]) for (pick,) in picks]).first)


def main() -> None:
    models, tests = [], []
    for op in ("gemm", "conv2d"):
        training, test = load_dataset(*(path for path in bundled_datasets() if op in path.name)).split()
        model, test = train(training), test.subset(s for s in test.sweeps if s.device.name == "h100")
        models.append(model)
        tests.append(test)
        usual = ("gemm", "f16", "a @ b.T", "") if op == "gemm" else ("conv2d", "f16", "nhwc", "")
        part = test.subset(sweep for sweep in test.sweeps if sweep.problem.signature[:4] == usual)
        for name, problems in (("aligned bf16 " + usual[2], part), ("all", test)):
            figures = (
                f"{budget or 'no limit'}: {efficiency(problems, model, max_configs=budget):.3f}" for budget in BUDGETS
            )
            print(f"{op}, {name} ({len(problems.sweeps)} problems), by max_configs:", ", ".join(figures), flush=True)
        unsplit = test.subset(sweep.only(~test.splits_k[sweep.configs]) for sweep in test.sweeps)
        print(f"{op} without split-K, against the best without: {efficiency(unsplit, model, split_k=False):.3f}")
        if op == "gemm":
            alike = training.subset(sweep for sweep in training.sweeps if sweep.problem.signature[:4] == usual)
            print(f"trained on those alone with max_configs=32: {efficiency(part, train(alike, max_configs=32)):.3f}")
    header = c_header(models, get_device("h100"))
    for model, test in zip(models, tests):
        picks, time_ns = header_picks(header, [sweep.problem for sweep in test.sweeps])
        value = average(test, score(test, [Answer([pick] if pick else []) for pick in picks]).first)
        print(f"C header of {len(header) / 1000:.0f} KB, {model.header.op}: {value:.3f} in {time_ns:.0f} ns a call")


if __name__ == "__main__":
    main()
