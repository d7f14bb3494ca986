"""Growing the forest that shortlists configs from the shape alone."""

import numpy as np
from scipy import sparse
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.utils.extmath import randomized_svd

from ..data.dataset import Dataset
from ..model.shortlist import Forest
from .budget import target_matrix

TREES = 24
PROBLEMS_PER_LEAF = 3
VOTES_PER_LEAF = 40
VOTE_STEP = 8  # finer votes only make the file larger
COMPONENTS = 32


def vote_weights(dataset: Dataset) -> sparse.csr_array:
    """Sweeps by configs, from 0 to 1, and far from 0 only for near-winners."""
    power = dataset.labels.vote_power
    return target_matrix(dataset, floor=0.01 ** (1 / power)).power(power)


def grow_forest(shapes: np.ndarray, weights: sparse.csr_array, max_leaves: int, seed: int) -> Forest:
    """Each leaf holds problems that like the same configs, and votes for those that they like most."""
    # Splitting on a few principal components, not on every config, is as good and far quicker.
    left, strengths, _ = randomized_svd(weights, min(COMPONENTS, *weights.shape), random_state=seed)
    regressor = ExtraTreesRegressor(
        TREES, min_samples_leaf=PROBLEMS_PER_LEAF, max_leaf_nodes=max_leaves, random_state=seed
    )
    regressor.fit(shapes, np.squeeze(left * strengths, axis=1) if len(strengths) == 1 else left * strengths)

    roots, nodes, thresholds, configs, votes = [], [], [], [], []
    node_count = leaf_count = 0
    for estimator in regressor.estimators_:
        tree = estimator.tree_
        leaves, leaf_of, sizes = np.unique(estimator.apply(shapes), return_inverse=True, return_counts=True)
        means = sparse.csr_array((1 / sizes[leaf_of], (leaf_of, np.arange(len(shapes))))) @ weights
        for start, end in zip(means.indptr, means.indptr[1:]):
            best = start + np.argsort(-means.data[start:end], kind="stable")[:VOTES_PER_LEAF]
            configs.append(np.pad(means.indices[best], (0, VOTES_PER_LEAF - len(best))))
            steps = np.ceil(254 * means.data[best] / VOTE_STEP).clip(max=255 // VOTE_STEP)
            votes.append(np.pad(VOTE_STEP * steps, (0, VOTES_PER_LEAF - len(best))))
        table = np.column_stack([tree.feature, tree.children_left + node_count, tree.children_right + node_count])
        table[leaves] = [(-1, leaf_count + row, 0) for row in range(len(leaves))]
        roots.append(node_count)
        nodes.append(table)
        thresholds.append(tree.threshold)
        node_count, leaf_count = node_count + len(table), leaf_count + len(leaves)
    return Forest(
        np.array(roots, np.int32),
        np.concatenate(nodes).astype(np.int32),
        np.concatenate(thresholds).astype(np.float32),
        np.array(configs, np.int32),
        np.array(votes, np.uint8),
    )
