"""The programs without loops that torch.compile has something to fuse in."""

import torch

compiled = torch.compile(dynamic=False, fullgraph=True)


def scaled_gemm(alpha, beta, C, A, B):
    # One library call does it all, so compiling would only add the cost of guards.
    return C.addmm_(A, B, beta=beta, alpha=alpha)


@compiled
def horizontal_diffusion(field, strength):
    around = field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2]
    laplacian = 4 * field[1:-1, 1:-1] - around
    east = laplacian[1:, 1:-1] - laplacian[:-1, 1:-1]
    east = torch.where(east * (field[2:-1, 2:-2] - field[1:-2, 2:-2]) > 0, 0, east)
    north = laplacian[1:-1, 1:] - laplacian[1:-1, :-1]
    north = torch.where(north * (field[2:-2, 2:-1] - field[2:-2, 1:-2]) > 0, 0, north)
    return field[2:-2, 2:-2] - strength * (east[1:] - east[:-1] + north[:, 1:] - north[:, :-1])


@compiled
def clip_and_combine(x, y, a, b, c):
    return x.clamp(5, 200) * a + y * b + c


@compiled
def great_circle(latitude_1, longitude_1, latitude_2, longitude_2):
    north, east = torch.sin((latitude_2 - latitude_1) / 2), torch.sin((longitude_2 - longitude_1) / 2)
    haversine = north**2 + latitude_1.cos() * latitude_2.cos() * east**2
    return 2 * torch.atan2(haversine.sqrt(), (1 - haversine).sqrt())


@compiled
def softmax(x):
    return torch.softmax(x, dim=-1)


@compiled
def mlp(x, w1, b1, w2, b2, w3, b3):
    return torch.softmax(torch.relu(torch.relu(x @ w1 + b1) @ w2 + b2) @ w3 + b3, dim=-1)
