"""What is read from a kernel's IR. Datasets store these names, so a released one keeps its meaning."""

from typing import NamedTuple

from ...family import Number


class Work(NamedTuple):
    """What a launch does with one config. Counts are of its mean program. A tile's elements each count as an op."""

    programs: Number = 1
    imbalance: Number = 1  # the longest program over the mean
    dram_bytes: Number = 0  # of the whole launch, with each byte counted once
    ops: Number = 0  # in the IR's text
    live_bytes: Number = 0  # the most that it holds in registers
    # Memory. Loaded, stored and atomic bytes are whole sectors, less what is masked.
    loads: Number = 0
    tile_bytes: Number = 0  # that they ask for
    loaded_bytes: Number = 0
    descriptor_bytes: Number = 0
    load_instructions: Number = 0  # of all lanes
    scalar_loads: Number = 0
    stores: Number = 0
    stored_bytes: Number = 0
    store_instructions: Number = 0
    atomic_bytes: Number = 0
    # The load and the store that move most. A run is what lies together in memory.
    load_bytes: Number = 0
    load_elements: Number = 0
    load_run_bytes: Number = 0
    store_elements: Number = 0
    store_run_bytes: Number = 0
    stores_across_runs: Number = 0  # of that load, as a transpose does
    reduces_across_runs: Number = 0
    # Dots. A flop on elements of 1 byte counts half, and on 4 bytes double.
    dots: Number = 0
    wide_flops: Number = 0  # with 64 rows or more
    narrow_flops: Number = 0
    exact_flops: Number = 0  # in IEEE float32, which no matrix instruction has
    computed_operand_bytes: Number = 0  # such as unpacked weights
    # The dot that does most.
    dot_m: Number = 0
    dot_n: Number = 0
    dot_k: Number = 0
    dot_element_bytes: Number = 0
    a_is_computed: Number = 0
    b_is_computed: Number = 0
    a_is_k_major: Number = 0
    b_is_k_major: Number = 0
    # The loop that loads most.
    trips: Number = 0
    loop_visits: Number = 0  # with the trips of the loops around it
    loop_stages: Number = 0  # if it names its own
    loop_load_bytes: Number = 0  # in one trip
    staged_bytes: Number = 0  # the part of those that a pipeline would hold in shared memory
    carried_bytes: Number = 0  # from trip to trip
    # Other work.
    float_ops: Number = 0
    integer_ops: Number = 0
    address_ops: Number = 0
    scalar_ops: Number = 0
    special_ops: Number = 0  # exp, log, division and the like
    conversions: Number = 0
    shuffled_elements: Number = 0
    reductions: Number = 0
    reduced_elements: Number = 0
    scanned_elements: Number = 0
    reduced_results: Number = 0


OPTIONS = ("warps", "stages", "ctas", "maxnreg")  # of the launch. The IR does not depend on them
NUMBERS = (*OPTIONS, *Work._fields)
