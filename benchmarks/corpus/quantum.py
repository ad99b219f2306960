"""Complex linear algebra with calls into `np.linalg` and `np.fft`."""

import numpy as np

from .program import arguments_of


def complex_normal(rng, *shape):
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


def hermitian(rng, n):
    matrix = complex_normal(rng, n, n)
    return (matrix + matrix.conj().T) / np.sqrt(8 * n)


def transmission(H, left, right, energies):
    identity = np.eye(len(H), dtype=complex)
    gamma_left, gamma_right = np.diag(left), np.diag(right)
    result = np.zeros(len(energies))
    for i, energy in enumerate(energies):
        G = np.linalg.inv(energy * identity - H + 0.5j * (gamma_left + gamma_right))
        result[i] = np.trace(gamma_left @ G @ gamma_right @ G.conj().T).real
    return result


@arguments_of(transmission, large_size=90)
def _transmission(rng, n):
    return hermitian(rng, n), rng.random(n), rng.random(n), np.linspace(-1, 1, n // 2)


def contour_moments(coefficients, probes, points):
    n = coefficients.shape[1]
    zeroth = np.zeros(probes.shape, dtype=np.complex128)
    first = np.zeros_like(zeroth)
    for z in points:
        pencil = np.zeros((n, n), dtype=np.complex128)
        for power, coefficient in enumerate(coefficients):
            pencil += z**power * coefficient
        solution = np.linalg.solve(pencil, probes)
        if abs(z) < 1:
            solution *= -1
        zeroth += solution
        first += z * solution
    return zeroth, first


@arguments_of(contour_moments, large_size=160, rtol=1e-7)
def _contour_moments(rng, n):
    return complex_normal(rng, 3, n, n), complex_normal(rng, n, n // 2), complex_normal(rng, 24)


def self_consistent_density(hopping, interaction, electrons):
    density = np.full(len(hopping), electrons / len(hopping))
    for _ in range(30):
        levels, orbitals = np.linalg.eigh(hopping + np.diag(interaction * density))
        new = np.sum(np.abs(orbitals[:, :electrons]) ** 2, axis=1)
        if np.linalg.norm(new - density, ord=np.inf) < 1e-6:
            break
        density = 0.6 * density + 0.4 * new
    return density, levels[:electrons].sum()


@arguments_of(self_consistent_density, large_size=120, rtol=1e-7)
def _self_consistent_density(rng, n):
    return hermitian(rng, n), 0.3, n // 2


def split_step_schrodinger(psi, length, dt, steps):
    n = psi.size
    x = (np.arange(n) - n // 2) * length / n
    kinetic = np.exp(-0.5j * dt * (2 * np.pi * np.fft.fftfreq(n, d=length / n)) ** 2)
    for _ in range(steps):
        psi = psi * np.exp(-1j * dt * (0.5 * x**2 + np.abs(psi) ** 2))
        psi = np.fft.ifft(kinetic * np.fft.fft(psi))
    return psi, np.vdot(psi, x * psi).real


@arguments_of(split_step_schrodinger, large_size=8192, rtol=1e-7)
def _split_step_schrodinger(rng, n):
    return 0.3 * complex_normal(rng, n), 10.0, 1e-3, 100


def phonon_self_energy(G, coupling, D, neighbours):
    energies, atoms = G.shape[:2]
    sigma = np.zeros_like(G)
    for e in range(energies):
        for mode in range(D.shape[0]):
            if e - mode < 0:
                continue
            for atom in range(atoms):
                for slot, other in enumerate(neighbours[atom]):
                    vertex = coupling[atom, slot]
                    sigma[e, atom] += D[mode, atom] * (vertex @ G[e - mode, other] @ vertex.conj().T)
    return sigma


@arguments_of(phonon_self_energy, large_size=36, loop_heavy=True)
def _phonon_self_energy(rng, n):
    G, coupling = complex_normal(rng, n - 1, n, 3, 3), complex_normal(rng, n, 3, 3, 3)
    return G, coupling, complex_normal(rng, 3, n), rng.integers(0, n, (n, 3))


def apply_gates(state, gates, targets):
    for gate, qubit in zip(gates, targets):
        pairs = state.reshape(-1, 2, 1 << qubit)
        zero, one = pairs[:, 0].copy(), pairs[:, 1].copy()
        pairs[:, 0] = gate[0, 0] * zero + gate[0, 1] * one
        pairs[:, 1] = gate[1, 0] * zero + gate[1, 1] * one
    return (state * state.conj()).real


@arguments_of(apply_gates, large_size=18, small_sizes=(3, 4, 6))
def _apply_gates(rng, qubits):
    gates = np.linalg.qr(complex_normal(rng, 3 * qubits, 2, 2)).Q
    return complex_normal(rng, 2**qubits), gates, rng.integers(0, qubits, 3 * qubits)
