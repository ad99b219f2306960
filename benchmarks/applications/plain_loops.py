"""Loops in the part of Python that Numba's `njit` takes unchanged: no classes, no logging and no files."""

import heapq
import math

import numpy as np

from ..corpus.program import arguments_of


def ising_magnetisation(start, beta, sweeps, seed):
    np.random.seed(seed)
    spins, n, total = start.copy(), len(start), 0.0
    for _ in range(sweeps):
        for _ in range(n * n):
            i, j = np.random.randint(0, n), np.random.randint(0, n)
            field = spins[(i + 1) % n, j] + spins[i - 1, j] + spins[i, (j + 1) % n] + spins[i, j - 1]
            change = 2 * spins[i, j] * field
            if change <= 0 or np.random.random() < math.exp(-beta * change):
                spins[i, j] = -spins[i, j]
        total += abs(spins.sum()) / n**2
    return total / sweeps


@arguments_of(ising_magnetisation, large_size=48)
def _ising_magnetisation(rng, size):
    return rng.choice([-1, 1], (size, size)), 0.42, 20, 1


def gene_expression(rates, duration, seed):
    np.random.seed(seed)
    t, mrna, protein = 0.0, 0, 0
    times, counts = [t], [protein]
    while t < duration:
        transcription, translation = rates[0], rates[1] * mrna
        mrna_decay, protein_decay = rates[2] * mrna, rates[3] * protein
        total = transcription + translation + mrna_decay + protein_decay
        t += np.random.exponential(1 / total)
        r = np.random.random() * total
        if r < transcription:
            mrna += 1
        elif r < transcription + translation:
            protein += 1
        elif r < transcription + translation + mrna_decay:
            mrna -= 1
        else:
            protein -= 1
        times.append(t)
        counts.append(protein)
    return np.array(times), np.array(counts)


@arguments_of(gene_expression, large_size=500)
def _gene_expression(rng, size):
    return np.array([10.0, 4.0, 1.0, 0.2]), float(size), 2


def travel_times(starts, targets, lengths, source):
    distance = np.full(len(starts) - 1, np.inf)
    distance[source] = 0.0
    heap = [(0.0, source)]
    while len(heap) > 0:
        d, u = heapq.heappop(heap)
        if d > distance[u]:
            continue
        for edge in range(starts[u], starts[u + 1]):
            v, candidate = targets[edge], d + lengths[edge]
            if candidate < distance[v]:
                distance[v] = candidate
                heapq.heappush(heap, (candidate, v))
    return distance


@arguments_of(travel_times, large_size=10_000)
def _travel_times(rng, size):
    return np.arange(size + 1) * 5, rng.integers(size, size=5 * size), rng.random(5 * size), 0


def degrees_of_separation(edges, people, sources):
    friends = [[k] for k in range(people)]
    for k in range(len(edges)):
        friends[edges[k, 0]].append(edges[k, 1])
        friends[edges[k, 1]].append(edges[k, 0])
    total, pairs = 0, 0
    for source in range(sources):
        depth = [-1] * people
        depth[source] = 0
        frontier = [source]
        while len(frontier) > 0:
            following = []
            for person in frontier:
                for friend in friends[person]:
                    if depth[friend] < 0:
                        depth[friend] = depth[person] + 1
                        total += depth[friend]
                        pairs += 1
                        following.append(friend)
            frontier = following
    return total / pairs


@arguments_of(degrees_of_separation, large_size=3000, small_sizes=(40,))
def _degrees_of_separation(rng, size):
    return rng.integers(size, size=(3 * size, 2)), size, 10


def root_of(parent, k):
    while parent[k] != k:
        parent[k] = parent[parent[k]]
        k = parent[k]
    return k


def mean_cluster_size(bonds, sites):
    parent = np.arange(sites)
    for k in range(len(bonds)):
        a, b = root_of(parent, bonds[k, 0]), root_of(parent, bonds[k, 1])
        if a != b:
            parent[a] = b
    sizes = {}
    for site in range(sites):
        root = root_of(parent, site)
        if root in sizes:
            sizes[root] += 1
        else:
            sizes[root] = 1
    second_moment = 0
    for size in sizes.values():
        second_moment += size * size
    return second_moment / sites


@arguments_of(mean_cluster_size, large_size=30_000, small_sizes=(40,))
def _mean_cluster_size(rng, size):
    return rng.integers(size, size=(size // 2, 2)), size


def sort_and_count(a, spare, low, high):
    if high - low < 2:
        return 0
    middle = (low + high) // 2
    swaps = sort_and_count(a, spare, low, middle) + sort_and_count(a, spare, middle, high)
    i, j = low, middle
    for k in range(low, high):
        if j >= high or (i < middle and a[i] <= a[j]):
            spare[k] = a[i]
            i += 1
        else:
            spare[k] = a[j]
            j += 1
            swaps += middle - i
    for k in range(low, high):
        a[k] = spare[k]
    return swaps


def disorder(series):
    n = len(series)
    return sort_and_count(series.copy(), np.empty(n), 0, n)


@arguments_of(disorder, large_size=10_000)
def _disorder(rng, size):
    return (rng.normal(size=size),)


def filtered_track(fixes, F, H, Q, R):
    x, P = np.zeros(4), np.eye(4)
    track = np.empty((len(fixes), 4))
    for k in range(len(fixes)):
        x = F @ x
        P = F @ P @ F.T + Q
        gain = P @ H.T @ np.linalg.inv(H @ P @ H.T + R)
        x = x + gain @ (fixes[k] - H @ x)
        P = (np.eye(4) - gain @ H) @ P
        track[k] = x
    return track


@arguments_of(filtered_track, large_size=1000)
def _filtered_track(rng, size):
    fixes = np.cumsum(rng.normal(0.1, 0.1, (size, 2)), axis=0)
    return fixes, np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4), 0.01 * np.eye(4), 0.1 * np.eye(2)


def warped_distance(x, y):
    cost = np.full((len(x) + 1, len(y) + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(1, len(x) + 1):
        for j in range(1, len(y) + 1):
            nearest = min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
            cost[i, j] = (x[i - 1] - y[j - 1]) ** 2 + nearest
    return math.sqrt(cost[-1, -1])


@arguments_of(warped_distance, large_size=300)
def _warped_distance(rng, size):
    return np.cumsum(rng.normal(size=size)), np.cumsum(rng.normal(size=size + 3))
