# cython: language_level=3, boundscheck=False, wraparound=False, initializedcheck=False, cdivision=True
"""A model's parts as compiled loops. Each class is called like its namesake, whose NumPy code defines it.

The loops know nothing of GPUs, so changing a feature needs no build. They work on LANES candidates at a time, which
the C compiler turns into vector instructions. They hold the GIL, so threads can share their scratch arrays. They do
not check indices: `file.py` does that when it opens a model.
"""

import numpy as np

from libc.math cimport ceil, floor, isnan, sqrt
from libc.string cimport memcpy, memset


cdef extern from "vectors.h":
    enum: LANES
    ctypedef void for_each_cpu "FOR_EACH_CPU void"
    double vector_log2(double x)
    void dense(
        const float *weights, const float *biases, Py_ssize_t inputs, Py_ssize_t units,
        const float *started, const float *values, float *out,
    )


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


cdef class Formulas:
    cdef Step[::1] steps
    cdef int[::1] outputs
    cdef double[:, ::1] slots  # [slot, lane]
    cdef Py_ssize_t facts, columns, shared_steps

    def __init__(self, formulas):
        program = formulas.program()
        self.facts, self.columns = program.facts, program.columns
        # The steps that read only facts and constants come first, and run once for all candidates.
        shared, own, varying = [], [], set(range(self.facts, self.facts + self.columns))
        for (name, operands), result in program.steps.items():
            if varying.intersection(operands):
                varying.add(result)
            (own if result in varying else shared).append((Operation[name.upper()], result, *(*operands, 0, 0)[:3]))
        self.steps, self.shared_steps = np.array(shared + own, "i4,i4,i4,i4,i4"), len(shared)
        self.outputs = np.array(program.outputs, np.int32)
        self.slots = slots = np.zeros((program.slots, LANES))
        for value, slot in program.constants.items():
            slots[slot] = value

    def __call__(self, facts, const double[:, ::1] table, const Py_ssize_t[::1] rows):
        result = np.empty((len(self.outputs), len(rows)), np.float32)
        cdef float[:, ::1] out = result
        self.set_facts(tuple(facts))
        self.run(&table[0, 0], &rows[0], len(rows), &out[0, 0])
        return result

    cdef set_facts(self, tuple facts):
        cdef Py_ssize_t slot, lane
        cdef double value
        for slot in range(self.facts):
            value = facts[slot]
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
                for place in range(self.columns):
                    self.slots[self.facts + place, lane] = table[rows[start + lane] * self.columns + place]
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


cdef class Forest:
    cdef const int[::1] roots
    cdef const int[:, ::1] nodes, configs
    cdef const float[::1] thresholds
    cdef const unsigned char[:, ::1] votes
    cdef int[::1] totals, at

    def __init__(self, forest):
        self.roots, self.nodes, self.thresholds = forest.roots, forest.nodes, forest.thresholds
        self.configs, self.votes = forest.configs, forest.votes
        self.totals = np.zeros(forest.configs.max() + 1, np.int32)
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


cdef inline float encode(float value, float step) noexcept:
    return value if isnan(step) else value > step


cdef class Network:
    cdef const int[::1] inputs
    cdef const float[::1] steps, first_biases, second_biases, last
    cdef const float[:, ::1] first, second
    cdef float[:, ::1] encoded, lower, upper  # [input or unit, lane]
    cdef float[::1] started

    def __init__(self, network):
        self.inputs, self.steps, self.last = network.inputs, network.steps, network.last
        self.first, self.first_biases = network.first, network.first_biases
        self.second, self.second_biases = network.second, network.second_biases
        self.encoded = np.zeros((len(self.inputs), LANES), np.float32)
        self.lower = np.zeros((len(self.first_biases), LANES), np.float32)
        self.upper = np.zeros((len(self.second_biases), LANES), np.float32)
        self.started = np.zeros(len(self.first_biases), np.float32)

    def __call__(self, const float[:, ::1] features):
        result = np.empty(features.shape[1], np.float32)
        cdef float[::1] out = result
        self.run(&features[0, 0], len(out), &out[0])
        return result

    cdef void run(self, const float *features, Py_ssize_t count, float *out) noexcept:
        cdef Py_ssize_t start, lanes, place, lane, inputs = len(self.inputs)
        cdef Py_ssize_t shared = self.start_sums(features, count) if count else 0
        cdef const float *values
        cdef float step
        cdef float[LANES] sums
        for start in range(0, count, LANES):
            lanes = min(LANES, count - start)
            for place in range(shared, inputs):
                values, step = features + self.inputs[place] * count + start, self.steps[place]
                for lane in range(lanes):
                    self.encoded[place, lane] = encode(values[lane], step)
            dense(
                &self.first[shared, 0], &self.first_biases[0], inputs - shared, len(self.lower),
                &self.started[0], &self.encoded[shared, 0], &self.lower[0, 0],
            )
            dense(
                &self.second[0, 0], &self.second_biases[0], len(self.lower), len(self.upper),
                NULL, &self.lower[0, 0], &self.upper[0, 0],
            )
            memset(sums, 0, sizeof(sums))
            for place in range(len(self.last)):
                for lane in range(LANES):
                    sums[lane] += self.last[place] * self.upper[place, lane]
            memcpy(out + start, sums, lanes * sizeof(float))

    cdef Py_ssize_t start_sums(self, const float *features, Py_ssize_t count) noexcept:
        """The inputs begin with the shape's, which all candidates share. Add those up once, and say how many."""
        cdef Py_ssize_t place, candidate, unit, units = len(self.started)
        cdef const float *values
        cdef float value
        memset(&self.started[0], 0, units * sizeof(float))
        for place in range(len(self.inputs)):
            values = features + self.inputs[place] * count
            for candidate in range(count):
                if values[candidate] != values[0]:
                    return place
            value = encode(values[0], self.steps[place])
            for unit in range(units):
                self.started[unit] += self.first[place, unit] * value
        return len(self.inputs)


cdef class Trees:
    cdef const int[::1] roots, depths
    cdef const int[:, ::1] nodes
    cdef const float[::1] thresholds, values

    def __init__(self, trees):
        self.roots, self.nodes, self.thresholds, self.values = trees.roots, trees.nodes, trees.thresholds, trees.values
        self.depths = trees.depths()

    def __call__(self, const float[:, ::1] features):
        result = np.empty(features.shape[1], np.float32)
        cdef float[::1] out = result
        cdef Py_ssize_t[::1] columns = np.arange(len(out))
        self.run(&features[0, 0], len(out), &columns[0], len(out), &out[0])
        return result

    cdef void run(
        self, const float *features, Py_ssize_t width, const Py_ssize_t *columns, Py_ssize_t count, float *out
    ) noexcept:
        """For some columns of `features`, which has `width` of them."""
        cdef const int *nodes = &self.nodes[0, 0]  # three numbers each: the feature, and the children
        cdef const float *thresholds = &self.thresholds[0]
        cdef Py_ssize_t start, lanes, tree, lane, node, level, goes_right
        cdef Py_ssize_t[LANES] at
        memset(out, 0, count * sizeof(float))
        for start in range(0, count, LANES):
            lanes = min(LANES, count - start)
            for tree in range(len(self.roots)):
                for lane in range(LANES):
                    at[lane] = self.roots[tree]
                # The candidates descend together and without a branch, so that no load waits for the one before it.
                for level in range(self.depths[tree]):
                    for lane in range(lanes):
                        node = at[lane]
                        goes_right = features[nodes[3 * node] * width + columns[start + lane]] > thresholds[node]
                        at[lane] = nodes[3 * node + 1 + goes_right]
                for lane in range(lanes):
                    out[start + lane] += self.values[at[lane]]


cdef class Parts:
    cdef readonly Formulas shape, suits, features
    cdef readonly Forest forest
    cdef readonly Network network
    cdef readonly Trees trees
    cdef Py_ssize_t estimate, shortlist_size, finalists
    cdef Py_ssize_t[::1] voted, listed, kept, ranked
    cdef double[::1] votes, calibrated, scores
    cdef float[::1] shape_values, feature_values, outputs

    def __init__(self, parts):
        self.shape, self.suits, self.features = Formulas(parts.shape), Formulas(parts.suits), Formulas(parts.features)
        self.forest, self.trees = Forest(parts.forest), Trees(parts.trees)
        self.network = parts.network and Network(parts.network)
        self.estimate, self.shortlist_size, self.finalists = parts.estimate, parts.shortlist_size, parts.finalists
        self.voted, self.votes = np.empty(parts.configs, np.intp), np.empty(parts.configs)
        self.listed, self.kept, self.ranked = np.empty((3, self.shortlist_size), np.intp)
        self.calibrated, self.scores = np.empty((2, self.shortlist_size))
        self.shape_values = np.empty(len(self.shape.outputs), np.float32)
        self.feature_values = np.empty(len(self.features.outputs) * self.shortlist_size, np.float32)
        self.outputs = np.empty(max(parts.configs, self.shortlist_size), np.float32)

    def shortlist(self, facts, const double[:, ::1] table, const Py_ssize_t[::1] indices):
        return np.array(self.listed[: self.fill_shortlist(tuple(facts), table, indices)])

    def best(self, facts, const double[:, ::1] table, const Py_ssize_t[::1] indices, Py_ssize_t top):
        cdef tuple numbers = tuple(facts)
        cdef Py_ssize_t place, count = self.fill_shortlist(numbers, table, indices)
        cdef float *features = &self.feature_values[0]
        cdef float *outputs = &self.outputs[0]
        self.features.set_facts(numbers)
        self.features.run(&table[0, 0], &self.listed[0], count, features)

        cdef Best kept = Best(&self.kept[0], &self.calibrated[0], min(self.finalists, count), 0)
        if self.network is not None:
            self.network.run(features, count, outputs)
        cdef const float *estimates = features + self.estimate * count
        for place in range(count):
            offer(&kept, place, 0 if self.network is None else -(estimates[place] + outputs[place]))

        cdef Best ranked = Best(&self.ranked[0], &self.scores[0], min(top, kept.count), 0)
        self.trees.run(features, count, kept.rows, kept.count, outputs)
        for place in range(kept.count):
            offer(&ranked, self.listed[kept.rows[place]], kept.scores[place] + outputs[place])
        return [(ranked.rows[place], ranked.scores[place]) for place in range(ranked.count)]

    cdef int fill_shortlist(self, tuple facts, const double[:, ::1] table, const Py_ssize_t[::1] indices) except -1:
        cdef Py_ssize_t place, first_row = 0, count = 0
        cdef Best voted = Best(&self.voted[0], &self.votes[0], 0, 0)
        if len(indices) == 0:
            return 0
        self.shape.set_facts(facts)
        self.shape.run(&table[0, 0], &first_row, 1, &self.shape_values[0])
        self.forest.count_votes(&self.shape_values[0])
        self.suits.set_facts(facts)
        # Nearly all that get votes suit the problem, so sort only a few more than are needed, and more if need be.
        while count < self.shortlist_size and voted.room < len(indices):
            voted.room, voted.count = min(2 * voted.room + self.shortlist_size + 4, len(indices)), 0
            self.forest.most_voted(&indices[0], len(indices), &voted)
            self.suits.run(&table[0, 0], voted.rows, voted.count, &self.outputs[0])
            count = 0
            for place in range(voted.count):
                if self.outputs[place] > 0 and count < self.shortlist_size:
                    self.listed[count] = voted.rows[place]
                    count += 1
        return count
