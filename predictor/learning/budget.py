"""Which few configs serve the most problems. Each distinct config costs its user a compile."""

import numpy as np
from scipy import sparse

FLOOR = 0.05  # a merit at or under this counts as no cover at all


def greedy_order(merit: sparse.csr_array, members: np.ndarray, splits_k: np.ndarray, count: int) -> list[int]:
    """`members`, led by up to `count` that each add most to the mean log merit of the best so far.

    The first does not split K, so that even a budget of one has an answer for every problem.
    """
    table = merit[:, members].tocoo()
    problems, configs, values = table.row, table.col, np.log(table.data / FLOOR)
    covered, leaders = np.zeros(merit.shape[0]), list[int]()
    while len(leaders) < count and len(values):
        gains = np.bincount(configs, values - covered[problems], len(members))
        leaders.append(int((gains if leaders else gains * ~splits_k[members]).argmax()))
        covered[problems[configs == leaders[-1]]] = values[configs == leaders[-1]]
        useful = values > covered[problems]
        problems, configs, values = problems[useful], configs[useful], values[useful]
    return members[[*leaders, *np.setdiff1d(np.arange(len(members)), leaders)]].tolist()
