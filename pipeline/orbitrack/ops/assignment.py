"""Assignment on sparse candidate pairs, so that cost grows with the objects and not with their square."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from orbitrack.types import Floats, Integers

_BATCH_PAIRS = 256
_DENSE_CELLS = 1_000_000


def near_pairs(origins: Floats, reach: Floats | float, targets: Floats) -> tuple[Integers, Integers]:
    """Every origin and target that lie within that origin's reach of each other."""
    reach = np.broadcast_to(reach, len(origins))
    tree = _tree(targets)
    found = [np.empty((2, 0), np.intp)]
    # Origins of like reach are searched together, so that one ship doesn't widen the search for every car.
    grade = np.ceil(np.log2(reach.clip(1)) / 2)
    for members in (np.flatnonzero(grade == each) for each in np.unique(grade)):
        own = tree if origins is targets and len(members) == len(origins) else _tree(origins[members])
        near = own.sparse_distance_matrix(tree, reach[members].max() * (1 + 1e-9), output_type="ndarray")
        near = near[near["v"] <= reach[members[near["i"]]] * (1 + 1e-9)]
        found.append(np.stack([members[near["i"]], near["j"]]))
    rows, columns = np.concatenate(found, axis=1)
    return rows, columns


def nearest_pairs(origins: Floats, targets: Floats, count: int, reach: float) -> tuple[Integers, Integers]:
    """Each origin with up to `count` of the nearest targets in reach."""
    _, nearest = _tree(targets).query(origins, count, distance_upper_bound=reach)
    rows, ranks = np.nonzero(nearest < len(targets))
    return rows, nearest[rows, ranks]


def components(count: int, one: Integers, other: Integers) -> Integers:
    """For each of `count` items, a number that it shares with all those linked to it."""
    links = coo_array((np.ones(len(one), bool), (one, other)), shape=(count, count))
    group: Integers = connected_components(links, directed=False)[1].astype(np.int64)
    return group


def linear_assignment(rows: Integers, columns: Integers, gain: Floats) -> Integers:
    """Which of these distinct pairs give the most gain in all, using no row or column twice."""
    pairs = np.flatnonzero(gain > 0)
    row, column = rows[pairs], columns[pairs]
    alone = (np.bincount(row)[row] == 1) & (np.bincount(column)[column] == 1)
    contested = pairs[~alone]
    batches = _independent_batches(rows[contested], columns[contested])
    solved = [part[_solve(rows[part], columns[part], gain[part])] for part in (contested[b] for b in batches)]
    return np.sort(np.concatenate([pairs[alone], *solved]))


def greedy_match(rows: Integers, columns: Integers) -> Integers:
    """Which pairs are made if each, in turn, is accepted whenever its row and column are both still free."""
    used_rows: set[int] = set()
    used_columns: set[int] = set()
    made = []
    for pair, (row, column) in enumerate(zip(rows.tolist(), columns.tolist(), strict=True)):
        if row not in used_rows and column not in used_columns:
            used_rows.add(row)
            used_columns.add(column)
            made.append(pair)
    return np.array(made, np.intp)


def _tree(points: Floats) -> KDTree:
    return KDTree(points, balanced_tree=False)


def _ranks(values: Integers) -> Integers:
    return np.searchsorted(np.unique(values), values)


def _independent_batches(rows: Integers, columns: Integers) -> list[Integers]:
    if len(rows) <= _BATCH_PAIRS:
        return [np.arange(len(rows))] if len(rows) else []
    rows, columns = _ranks(rows), _ranks(columns) + len(rows)
    group = components(int(columns.max()) + 1, rows, columns)[rows]
    order = np.argsort(group, kind="stable")
    cuts = np.unique(np.searchsorted(group[order], group[order[::_BATCH_PAIRS]]))
    return np.split(order, cuts[1:])


def _solve(rows: Integers, columns: Integers, gain: Floats) -> Integers:
    rows, columns = _ranks(rows), _ranks(columns)
    height, width = int(rows.max()) + 1, int(columns.max()) + 1
    if height * width <= _DENSE_CELLS:
        from scipy.optimize import linear_sum_assignment  # Slow to import, and detection seldom needs it.

        table = np.zeros((height, width))
        table[rows, columns] = gain
        matched_rows, matched_columns = linear_sum_assignment(table, maximize=True)
    else:
        # Each row gets a column of its own for staying unmatched. Whole weights keep the solver from cycling.
        own = np.arange(height)
        weights = np.r_[np.rint(gain / gain.max() * 1e6), np.zeros(height)] + 1
        graph = coo_array((weights, (np.r_[rows, own], np.r_[columns, width + own]))).tocsr()
        matched_rows, matched_columns = min_weight_full_bipartite_matching(graph, maximize=True)
    partner = np.full(height, -1)
    partner[matched_rows] = matched_columns
    return np.flatnonzero(partner[rows] == columns)
