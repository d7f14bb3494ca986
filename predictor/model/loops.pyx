# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
"""Formulas, the forest and the trees as compiled loops. Each is called like the NumPy code that defines it.

The loops know nothing of GPUs, so changing a feature needs no build. They work on several candidates at a time, which
the C compiler turns into vector instructions. They hold the GIL, so threads can share their scratch arrays. They do
not check indices: `file.py` does that when it opens a model.
"""

import numpy as np

from libc.math cimport INFINITY, ceil, floor, sqrt
from libc.stdint cimport int8_t, uint8_t, uint16_t
from libc.string cimport memcpy, memset


cdef extern from "vectors.h":
    enum: LANES, TREE_LANES, TOGETHER
    ctypedef void for_each_cpu "FOR_EACH_CPU void"
    ctypedef struct Split:
        uint16_t column
        int8_t bin
        uint8_t first, left
    double vector_log2(double x)
    void add_weighted(float weight, const float *values, Py_ssize_t count, float *scores)
    void to_bins(const float *values, const float *thresholds, Py_ssize_t count, int8_t *bins)
    void add_trees(const Split *, const float *leaves, const int *sizes, Py_ssize_t groups, const int8_t *, float *)


cpdef enum Operation:
    ADD, SUBTRACT, MULTIPLY, DIVIDE, SQUARE, SQRT, LOG, LOG2, CEIL, FLOOR, MINIMUM, MAXIMUM
    EQUAL, LESS, LESS_EQUAL, GREATER, GREATER_EQUAL, BITWISE_AND, BITWISE_OR, WHERE


cdef struct Step:
    int operation, result, first, second, third  # and four slots


cdef for_each_cpu run_steps(const Step *steps, Py_ssize_t count, double *slots) noexcept:
    cdef double[LANES] out
    cdef double *a
    cdef double *b
    cdef double *c
    cdef Py_ssize_t place, i
    cdef Step step
    for place in range(count):
        step = steps[place]
        a, b, c = slots + step.first * LANES, slots + step.second * LANES, slots + step.third * LANES
        if step.operation == ADD:
            for i in range(LANES): out[i] = a[i] + b[i]
        elif step.operation == SUBTRACT:
            for i in range(LANES): out[i] = a[i] - b[i]
        elif step.operation == MULTIPLY or step.operation == BITWISE_AND:
            for i in range(LANES): out[i] = a[i] * b[i]
        elif step.operation == DIVIDE:
            for i in range(LANES): out[i] = a[i] / b[i]
        elif step.operation == SQUARE:
            for i in range(LANES): out[i] = a[i] * a[i]
        elif step.operation == SQRT:
            for i in range(LANES): out[i] = sqrt(a[i])
        elif step.operation == LOG:
            for i in range(LANES): out[i] = vector_log2(a[i]) * 0.6931471805599453
        elif step.operation == LOG2:
            for i in range(LANES): out[i] = vector_log2(a[i])
        elif step.operation == CEIL:
            for i in range(LANES): out[i] = ceil(a[i])
        elif step.operation == FLOOR:
            for i in range(LANES): out[i] = floor(a[i])
        elif step.operation == MINIMUM:
            for i in range(LANES): out[i] = min(a[i], b[i])
        elif step.operation == MAXIMUM or step.operation == BITWISE_OR:
            for i in range(LANES): out[i] = max(a[i], b[i])
        elif step.operation == EQUAL:
            for i in range(LANES): out[i] = 1.0 if a[i] == b[i] else 0.0
        elif step.operation == LESS:
            for i in range(LANES): out[i] = 1.0 if a[i] < b[i] else 0.0
        elif step.operation == LESS_EQUAL:
            for i in range(LANES): out[i] = 1.0 if a[i] <= b[i] else 0.0
        elif step.operation == GREATER:
            for i in range(LANES): out[i] = 1.0 if a[i] > b[i] else 0.0
        elif step.operation == GREATER_EQUAL:
            for i in range(LANES): out[i] = 1.0 if a[i] >= b[i] else 0.0
        elif step.operation == WHERE:
            for i in range(LANES): out[i] = b[i] if a[i] != 0 else c[i]
        memcpy(slots + step.result * LANES, out, sizeof(out))


cdef class FormulaLoop:
    cdef Step[::1] steps
    cdef int[::1] outputs
    cdef double[:, ::1] slots  # [slot, lane]
    cdef Py_ssize_t of_problem, of_config, shared_steps

    def __init__(self, formulas):
        program = formulas.program()
        self.of_problem, self.of_config = formulas.problem_numbers, formulas.config_numbers
        # The steps that read only the problem and constants come first, and run once for all candidates.
        shared, own, varying = [], [], set(range(self.of_problem, self.of_problem + self.of_config))
        for (name, operands), result in program.steps.items():
            if varying.intersection(operands):
                varying.add(result)
            (own if result in varying else shared).append((Operation[name.upper()], result, *(*operands, 0, 0)[:3]))
        self.steps, self.shared_steps = np.array(shared + own, "i4,i4,i4,i4,i4"), len(shared)
        self.outputs = np.array(program.outputs, np.int32)
        self.slots = slots = np.zeros((program.slots, LANES))
        for value, slot in program.constants.items():
            slots[slot] = value

    def __call__(self, problem, const double[:, ::1] table, const Py_ssize_t[::1] rows):
        result = np.empty((len(self.outputs), len(rows)), np.float32)
        cdef float[:, ::1] out = result
        self.set_problem(tuple(problem))
        self.run(&table[0, 0], &rows[0], len(rows), &out[0, 0])
        return result

    cdef set_problem(self, tuple problem):
        cdef Py_ssize_t slot, lane
        cdef double value
        for slot in range(self.of_problem):
            value = problem[slot]
            for lane in range(LANES):
                self.slots[slot, lane] = value
        run_steps(&self.steps[0], self.shared_steps, &self.slots[0, 0])

    cdef void run(self, const double *table, const Py_ssize_t *rows, Py_ssize_t count, float *out) noexcept:
        """`out` is [value, row]."""
        cdef Py_ssize_t start, lanes, lane, place
        cdef const double *values
        for start in range(0, count, LANES):
            lanes = min(LANES, count - start)
            for lane in range(lanes):
                for place in range(self.of_config):
                    self.slots[self.of_problem + place, lane] = table[rows[start + lane] * self.of_config + place]
            run_steps(&self.steps[self.shared_steps], len(self.steps) - self.shared_steps, &self.slots[0, 0])
            for place in range(len(self.outputs)):
                values = &self.slots[self.outputs[place], 0]
                for lane in range(lanes):
                    out[place * count + start + lane] = <float>values[lane]


cdef struct Best:  # the highest scores so far, in falling order
    Py_ssize_t *rows
    double *scores
    Py_ssize_t room, count


cdef inline void offer(Best *best, Py_ssize_t row, double score) noexcept:
    """One step of an insertion sort. Ties go to the lower row."""
    cdef Py_ssize_t place = best.count
    while place > 0 and score >= best.scores[place - 1]:
        if score == best.scores[place - 1] and row > best.rows[place - 1]:
            break
        if place < best.room:
            best.rows[place], best.scores[place] = best.rows[place - 1], best.scores[place - 1]
        place -= 1
    if place < best.room:
        best.rows[place], best.scores[place] = row, score
        best.count = min(best.count + 1, best.room)


cdef enum:
    BUCKETS = 128
    BUCKET_VOTES = 32


cdef class ForestLoop:
    cdef const int[::1] roots
    cdef const int[:, ::1] nodes, configs
    cdef const float[::1] thresholds
    cdef const unsigned char[:, ::1] votes
    cdef int[::1] totals, at

    def __init__(self, forest):
        self.roots, self.nodes, self.thresholds = forest.roots, forest.nodes, forest.thresholds
        self.configs, self.votes = forest.configs, forest.votes
        self.totals = np.zeros(forest.configs.max(initial=0) + 1, np.int32)
        self.at = np.empty_like(forest.roots)

    def __call__(self, const float[::1] shape, const Py_ssize_t[::1] eligible, Py_ssize_t count):
        result = np.empty(min(count, len(eligible)), np.intp)
        cdef Py_ssize_t[::1] places = result
        cdef double[::1] totals = np.empty(len(places))
        cdef Best best = Best(&places[0], &totals[0], len(places), 0)
        self.count_votes(&shape[0])
        self.most_voted(&eligible[0], len(eligible), &best)
        return result

    cdef void count_votes(self, const float *shape) noexcept:
        cdef Py_ssize_t tree, node, feature, leaf, vote
        cdef int *totals = &self.totals[0]
        cdef bint descending = True
        for tree in range(len(self.roots)):
            self.at[tree] = self.roots[tree]
        # The forest outgrows the cache. Its trees descend together, so that their misses overlap.
        while descending:
            descending = False
            for tree in range(len(self.roots)):
                node = self.at[tree]
                feature = self.nodes[node, 0]
                if feature >= 0:
                    self.at[tree] = self.nodes[node, 1 + (shape[feature] > self.thresholds[node])]
                    descending = True
        memset(&self.totals[0], 0, len(self.totals) * sizeof(int))
        for tree in range(len(self.roots)):
            self.at[tree] = self.nodes[self.at[tree], 1]
        for vote in range(self.configs.shape[1]):
            for tree in range(len(self.roots)):
                leaf = self.at[tree]
                totals[self.configs[leaf, vote]] += self.votes[leaf, vote]

    cdef void most_voted(self, const Py_ssize_t *eligible, Py_ssize_t count, Best *best) noexcept:
        """Most have no vote and few have many, so a histogram finds a bar that spares the sort most of its work."""
        cdef const int *totals = &self.totals[0]
        cdef Py_ssize_t place, voted = len(self.totals), passing = 0, bar = BUCKETS
        cdef int[BUCKETS] histogram
        cdef int bucket, total
        memset(histogram, 0, sizeof(histogram))
        for place in range(count):
            bucket = totals[eligible[place]] // BUCKET_VOTES if eligible[place] < voted else 0
            if bucket:
                histogram[min(bucket, BUCKETS - 1)] += 1
        while bar > 0 and passing < best.room:
            bar -= 1
            passing += histogram[bar]
        for place in range(count):
            total = totals[eligible[place]] if eligible[place] < voted else 0
            if total >= bar * BUCKET_VOTES:
                offer(best, place, total)


cdef enum:
    THRESHOLDS_PER_COLUMN = 255


cdef class TreeLoop:
    """A feature is compared as a byte: its place among the thresholds that the trees have for it."""

    cdef const float[::1] weights, thresholds
    cdef Py_ssize_t[::1] features, starts  # of each column: its feature, and its first threshold
    cdef Stage first, rest

    def __init__(self, trees):
        inner = np.flatnonzero(trees.nodes[:, 1] != np.arange(len(trees.nodes)))
        inner = inner[np.lexsort((trees.thresholds[inner], trees.nodes[inner, 0]))]
        features, thresholds = trees.nodes[inner, 0], trees.thresholds[inner]
        is_new = (features != np.roll(features, 1)) | (thresholds != np.roll(thresholds, 1))
        is_new[:1] = True
        features, self.thresholds, distinct = features[is_new], thresholds[is_new], is_new.cumsum() - 1
        bin_of = (np.arange(len(features)) - features.searchsorted(features)) % THRESHOLDS_PER_COLUMN
        self.features, self.starts = features[bin_of == 0].astype(np.intp), np.flatnonzero(np.r_[bin_of, 0] == 0)
        if len(self.features) >= 2**16:
            raise ValueError("too many thresholds")
        tests = np.zeros((len(trees.nodes), 2), np.int32)  # each node's column and bin
        tests[inner] = np.c_[(bin_of == 0).cumsum() - 1, bin_of - 128][distinct]
        self.first, self.rest = [Stage(trees, tests, roots) for roots in np.split(trees.roots, [trees.thinning])]
        self.weights = trees.weights

    def __call__(self, const float[:, ::1] features, Py_ssize_t kept):
        cdef Py_ssize_t count = features.shape[1], columns = max(len(self.features), 1)
        cdef Py_ssize_t blocks = (count + TREE_LANES - 1) // TREE_LANES, block, place, column
        result = np.zeros(blocks * TREE_LANES, np.float32)
        cdef float[::1] scores = result
        cdef int8_t[:, :, ::1] bins = np.zeros((blocks + 1, columns, TREE_LANES), np.int8)  # the last is for the kept
        for column in range(len(self.weights)):
            add_weighted(self.weights[column], &features[column, 0], count, &scores[0])
        for block in range(blocks):
            self.fill_bins(features, block * TREE_LANES, &bins[block, 0, 0])
            self.first.add(&bins[block, 0, 0], &scores[block * TREE_LANES])
        if kept >= count:
            for block in range(blocks):
                self.rest.add(&bins[block, 0, 0], &scores[block * TREE_LANES])
            return result[:count]

        cdef Py_ssize_t[TREE_LANES] rows
        cdef double[TREE_LANES] first_scores
        cdef float[TREE_LANES] sums
        cdef Best best = Best(&rows[0], &first_scores[0], min(kept, TREE_LANES), 0)
        for place in range(count):
            offer(&best, place, scores[place])
            scores[place] = -INFINITY
        memset(sums, 0, sizeof(sums))
        for place in range(best.count):
            sums[place] = <float>first_scores[place]
            for column in range(columns):
                bins[blocks, column, place] = bins[rows[place] // TREE_LANES, column, rows[place] % TREE_LANES]
        self.rest.add(&bins[blocks, 0, 0], sums)
        for place in range(best.count):
            scores[rows[place]] = sums[place]
        return result[:count]

    cdef void fill_bins(self, const float[:, ::1] features, Py_ssize_t start, int8_t *bins) noexcept:
        cdef float[TREE_LANES] values
        cdef Py_ssize_t column, first, lanes = min(TREE_LANES, features.shape[1] - start)
        memset(values, 0, sizeof(values))
        for column in range(len(self.features)):
            memcpy(values, &features[self.features[column], start], lanes * sizeof(float))
            first = self.starts[column]
            to_bins(values, &self.thresholds[first], self.starts[column + 1] - first, bins + column * TREE_LANES)


cdef class Stage:
    """Some trees, laid out for `add_trees`. A smaller tree of a group is filled up with splits that no lane takes."""

    cdef Split[::1] splits
    cdef float[::1] leaves
    cdef int[::1] sizes
    cdef const int[:, ::1] nodes, tests
    cdef const float[::1] values
    cdef Py_ssize_t next_split

    def __init__(self, trees, tests, roots):
        self.nodes, self.values, self.tests = trees.nodes, trees.values, tests
        sizes = np.array([self.count_splits(root, 0) for root in roots] + [0] * (-len(roots) & (TOGETHER - 1)), np.int32)
        self.sizes = sizes = sizes.reshape(-1, TOGETHER).max(axis=1)
        self.splits = np.zeros(TOGETHER * sizes.sum(), np.dtype("u2,i1,u1,u1", align=True))
        self.leaves = np.zeros(TOGETHER * (sizes + 1).sum(), np.float32)
        cdef Py_ssize_t tree, splits = 0
        for tree in range(len(roots)):
            self.next_split = splits
            self.lay_out(roots[tree], 0, &self.leaves[splits + tree])
            splits += self.sizes[tree // TOGETHER]

    cdef int count_splits(self, int node, int so_far) except -1:
        if self.nodes[node, 1] == node:
            return so_far
        if so_far == 255:
            raise ValueError("a tree's leaves must be numbered in a byte")
        return self.count_splits(self.nodes[node, 2], self.count_splits(self.nodes[node, 1], so_far + 1))

    cdef int lay_out(self, int node, int first, float *leaves) noexcept:
        """The subtree's leaves are numbered from `first`. It returns the number after its last."""
        if self.nodes[node, 1] == node:
            leaves[first] = self.values[node]
            return first + 1
        cdef Py_ssize_t place = self.next_split
        self.next_split += 1
        cdef int right = self.lay_out(self.nodes[node, 1], first, leaves)
        self.splits[place] = Split(self.tests[node, 0], self.tests[node, 1], first, right - first)
        return self.lay_out(self.nodes[node, 2], right, leaves)

    cdef void add(self, const int8_t *bins, float *scores) noexcept:
        add_trees(&self.splits[0], &self.leaves[0], &self.sizes[0], len(self.sizes), bins, scores)
