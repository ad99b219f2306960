"""Dynamic programming, graph searches, checksums and other integer work."""

import numpy as np

from .program import arguments_of


def edit_distance(a, b):
    table = np.zeros((len(a) + 1, len(b) + 1), dtype=np.int32)
    table[:, 0] = np.arange(len(a) + 1)
    table[0, :] = np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table[-1, -1]


@arguments_of(edit_distance, large_size=280, loop_heavy=True)
def _edit_distance(rng, n):
    return rng.integers(0, 4, n, dtype=np.uint8), rng.integers(0, 4, n + 3, dtype=np.uint8)


def can_pair(first, second):
    if first + second == 3:
        return 1
    return 0


def rna_base_pairs(bases):
    n = len(bases)
    best = np.zeros((n, n), np.int32)
    for span in range(2, n):
        for i in range(n - span):
            j = i + span
            score = best[i + 1, j - 1] + can_pair(bases[i], bases[j])
            for k in range(i, j):
                score = max(score, best[i, k] + best[k + 1, j])
            best[i, j] = score
    return best


@arguments_of(rna_base_pairs, large_size=100, loop_heavy=True)
def _rna_base_pairs(rng, n):
    return (rng.integers(0, 4, n, dtype=np.int32),)


def knapsack(weights, values, capacity):
    best = np.zeros(capacity + 1, dtype=values.dtype)
    for weight, value in zip(weights, values):
        if weight <= capacity:
            best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
    return int(best[capacity])


@arguments_of(knapsack, large_size=2500)
def _knapsack(rng, n):
    return rng.integers(1, 60, n), rng.integers(1, 100, n), 8 * n


def viterbi(log_start, log_transition, log_emission, observed):
    T = len(observed)
    back = np.zeros((T, len(log_start)), dtype=np.intp)
    score = log_start + log_emission[:, observed[0]]
    for t in range(1, T):
        candidates = score[:, None] + log_transition
        back[t] = candidates.argmax(axis=0)
        score = candidates.max(axis=0) + log_emission[:, observed[t]]
    path = [np.argmax(score)]
    for t in range(T - 1, 0, -1):
        path.append(back[t, path[-1]])
    return np.array(path[::-1]), score.max()


@arguments_of(viterbi, large_size=7000, loop_heavy=True)
def _viterbi(rng, n):
    return *(np.log(rng.random(shape)) for shape in [12, (12, 12), (12, 5)]), rng.integers(0, 5, n)


def road_lengths(rng, n):
    lengths = np.where(rng.random((n, n)) < 0.3, rng.random((n, n)), np.inf)
    np.fill_diagonal(lengths, 0)
    return lengths


def all_shortest_paths(distance):
    for via in range(distance.shape[0]):
        np.minimum(distance, distance[:, via, None] + distance[via], out=distance)


@arguments_of(all_shortest_paths, large_size=350)
def _all_shortest_paths(rng, n):
    return (road_lengths(rng, n),)


def dijkstra(lengths, source):
    n = len(lengths)
    distance = np.full(n, np.inf)
    parent = -np.ones(n, dtype=int)
    done = np.zeros(n, dtype=bool)
    distance[source] = 0
    while not done.all():
        node = np.where(done, np.inf, distance).argmin()
        if done[node] or np.isinf(distance[node]):
            break
        done[node] = True
        through = distance[node] + lengths[node]
        shorter = through < distance
        distance[shorter] = through[shorter]
        parent[shorter] = node
    return distance, parent


@arguments_of(dijkstra, large_size=2000, loop_heavy=True)
def _dijkstra(rng, n):
    return road_lengths(rng, n), 0


def find_root(parent, node):
    while parent[node] != node:
        parent[node] = parent[parent[node]]
        node = parent[node]
    return node


def connected_components(edges, nodes):
    parent = np.arange(nodes)
    for a, b in edges:
        root_a, root_b = find_root(parent, a), find_root(parent, b)
        if root_a != root_b:
            parent[max(root_a, root_b)] = min(root_a, root_b)
    labels = np.array([find_root(parent, node) for node in range(nodes)])
    return labels, len(np.unique(labels))


@arguments_of(connected_components, large_size=20_000, loop_heavy=True)
def _connected_components(rng, n):
    return rng.integers(0, n, (n - 2, 2)), n


def crc32_bitwise(message):
    crc = 0xFFFFFFFF
    for byte in message:
        crc ^= int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ 0xEDB88320 if crc & 1 else crc >> 1
    return ~crc & 0xFFFFFFFF


@arguments_of(crc32_bitwise, large_size=60_000, loop_heavy=True)
def _crc32_bitwise(rng, n):
    return (rng.integers(0, 256, n, dtype=np.uint8),)


def block_hashes(blocks):
    """FNV-1a of every row, relying on unsigned wrap-around."""
    hashes = np.full(blocks.shape[0], 2166136261, dtype=np.uint32)
    for column in blocks.T:
        hashes ^= column
        hashes *= np.uint32(16777619)
    return hashes, np.bitwise_xor.reduce(hashes >> 16 | hashes << 16)


@arguments_of(block_hashes, large_size=4500)
def _block_hashes(rng, n):
    return (rng.integers(0, 256, (n + 1, n), dtype=np.uint8),)


def prime_gaps(limit):
    is_prime = np.ones(limit + 1, dtype=bool)
    is_prime[:2] = False
    for p in range(2, int(limit**0.5) + 1):
        if is_prime[p]:
            is_prime[p * p :: p] = False
    primes = np.nonzero(is_prime)[0]
    return primes.size, np.bincount(primes[1:] - primes[:-1])


@arguments_of(prime_gaps, large_size=15_000_000, small_sizes=(30, 101, 500))
def _prime_gaps(rng, n):
    return (n,)
