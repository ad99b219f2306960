"""Loops over Python's own containers: heaps, dicts, sets, lists and strings."""

import heapq
import logging
import math
from collections import Counter, defaultdict, deque
from functools import lru_cache

import numpy as np

from ..corpus.program import arguments_of
from .reporting import timer

log = logging.getLogger(__name__)


def shortest_routes(roads, source=0):
    graph = defaultdict(list)
    for a, b, length in roads:
        if length < 0:
            raise ValueError(f"road {a}-{b} has a negative length")
        graph[a].append((b, length))
        graph[b].append((a, length))
    best, queue = {source: 0.0}, [(0.0, source)]
    while queue:
        distance, town = heapq.heappop(queue)
        if distance > best[town]:
            continue
        for neighbour, length in graph[town]:
            if distance + length < best.get(neighbour, math.inf):
                best[neighbour] = distance + length
                heapq.heappush(queue, (distance + length, neighbour))
    return len(best), max(best.values())


@arguments_of(shortest_routes, large_size=3000)
def _shortest_routes(rng, size):
    return ([(k // 4, int(rng.integers(size)), rng.random()) for k in range(4 * size)],)


def neighbours(i, j, shape):
    for di, dj in ((1, 0), (-1, 0), (0, 1), (0, -1)):
        if 0 <= i + di < shape[0] and 0 <= j + dj < shape[1]:
            yield i + di, j + dj


def percolation_clusters(occupied):
    seen, sizes = set(), []
    for start in np.ndindex(occupied.shape):
        if not occupied[start] or start in seen:
            continue
        seen.add(start)
        queue, size = deque([start]), 0
        while queue:
            size += 1
            for site in neighbours(*queue.popleft(), occupied.shape):
                if occupied[site] and site not in seen:
                    seen.add(site)
                    queue.append(site)
        sizes.append(size)
    return sorted(sizes, reverse=True)[:5]


@arguments_of(percolation_clusters, large_size=100)
def _percolation_clusters(rng, size):
    return (rng.random((size, size)) < 0.58,)


def merge_sort(values):
    if len(values) <= 1:
        return values, 0
    middle = len(values) // 2
    (left, in_left), (right, in_right) = merge_sort(values[:middle]), merge_sort(values[middle:])
    merged, i, j, inversions = [], 0, 0, in_left + in_right
    while i < len(left) and j < len(right):
        if left[i] <= right[j]:
            merged.append(left[i])
            i += 1
        else:
            merged.append(right[j])
            j += 1
            inversions += len(left) - i
    return merged + left[i:] + right[j:], inversions


def rank_correlation(x, y):
    _, inversions = merge_sort([b for _, b in sorted(zip(x.tolist(), y.tolist()))])
    return 1 - 4 * inversions / (len(x) * (len(x) - 1))


@arguments_of(rank_correlation, large_size=5000)
def _rank_correlation(rng, size):
    x = rng.normal(size=size)
    return x, x + rng.normal(size=size)


def quicksort(a, low, high):
    if low >= high:
        return
    pivot, boundary = a[high], low
    for k in range(low, high):
        if a[k] < pivot:
            a[k], a[boundary] = a[boundary], a[k]
            boundary += 1
    a[boundary], a[high] = a[high], a[boundary]
    quicksort(a, low, boundary - 1)
    quicksort(a, boundary + 1, high)


def trimmed_mean(samples):
    ordered = samples.copy()
    quicksort(ordered, 0, len(ordered) - 1)
    cut = len(ordered) // 5
    return ordered[cut : len(ordered) - cut].mean()


@arguments_of(trimmed_mean, large_size=4000)
def _trimmed_mean(rng, size):
    return (rng.standard_cauchy(size),)


def simpson(f, a, b, fa, fm, fb, tolerance):
    m = (a + b) / 2
    left_middle, right_middle = f((a + m) / 2), f((m + b) / 2)
    coarse = (b - a) / 6 * (fa + 4 * fm + fb)
    fine = (b - a) / 12 * (fa + 4 * left_middle + 2 * fm + 4 * right_middle + fb)
    if abs(fine - coarse) < 15 * tolerance:
        return fine
    left = simpson(f, a, m, fa, left_middle, fm, tolerance / 2)
    return left + simpson(f, m, b, fm, right_middle, fb, tolerance / 2)


def adaptive_quadrature(frequencies, tolerance):
    total = 0.0
    for w in frequencies:

        def integrand(x, w=w):
            return math.exp(-x) * math.cos(w * x * x)

        total += simpson(integrand, 0.0, 3.0, integrand(0.0), integrand(1.5), integrand(3.0), tolerance)
    return total


@arguments_of(adaptive_quadrature, large_size=12)
def _adaptive_quadrature(rng, size):
    return rng.uniform(1, 4, size), 1e-9


def aligned_reads(reference, reads, gap=-2):
    scores = {}
    with timer("alignment"):
        for name, read in reads.items():
            table = np.zeros((len(reference) + 1, len(read) + 1), dtype=int)
            for i in range(1, len(reference) + 1):
                for j in range(1, len(read) + 1):
                    match = 2 if reference[i - 1] == read[j - 1] else -1
                    table[i, j] = max(
                        0, table[i - 1, j - 1] + match, table[i - 1, j] + gap, table[i, j - 1] + gap
                    )
            scores[name] = int(table.max())
    return scores


def random_bases(rng, length):
    return "".join(rng.choice(list("ACGT"), length))


@arguments_of(aligned_reads, large_size=150, small_sizes=(10,))
def _aligned_reads(rng, size):
    reads = {f"read{k}": random_bases(rng, size // 5 + k) for k in range(1 + size // 40)}
    return random_bases(rng, size), reads


def kmer_entropy(genome, k=4):
    counts = Counter()
    for start in range(len(genome) - k + 1):
        counts[genome[start : start + k]] += 1
    total = sum(counts.values())
    log.info("commonest: %s", counts.most_common(2))
    return -sum(count / total * math.log2(count / total) for count in counts.values())


@arguments_of(kmer_entropy, large_size=50_000)
def _kmer_entropy(rng, size):
    return (random_bases(rng, size),)


def packed_payload(values, masses, capacity):
    @lru_cache(maxsize=None)  # noqa: UP033
    def best(item, room):
        if item == len(values):
            return 0.0
        skipped = best(item + 1, room)
        if masses[item] > room:
            return skipped
        return max(skipped, values[item] + best(item + 1, room - masses[item]))

    return best(0, capacity)


@arguments_of(packed_payload, large_size=400)
def _packed_payload(rng, size):
    return rng.random(60).tolist(), rng.integers(1, 30, 60).tolist(), size


class DisjointSets:
    def __init__(self, size):
        self.parent = np.arange(size)

    def find(self, k):
        while self.parent[k] != k:
            self.parent[k] = self.parent[self.parent[k]]
            k = self.parent[k]
        return k

    def join(self, a, b):
        a, b = self.find(a), self.find(b)
        self.parent[a] = b
        return a != b


def spanning_tree(lengths, ends, nodes):
    forest, total = DisjointSets(nodes), 0.0
    for edge in np.argsort(lengths):
        if forest.join(ends[edge, 0], ends[edge, 1]):
            total += lengths[edge]
    log.info("total length %.3f", total)
    return total


@arguments_of(spanning_tree, large_size=1500)
def _spanning_tree(rng, size):
    return rng.random(4 * size), rng.integers(size, size=(4 * size, 2)), size
