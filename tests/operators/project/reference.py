def scale(x, w, alpha):
    return alpha * x * w


def scale_backward(x, w, grad_y, alpha):
    return alpha * grad_y * w, alpha * (grad_y * x).sum(0)


def add(x, y):
    return x + y


def shift(x, by):
    return x + by


def pairs(x, bias):
    y = (x[::2] - x[1::2]).sum(1) + bias
    return y, y[[min(end, len(y) - 1) for end in range(31, len(y) + 31, 32)]]


def rotate(x, by):
    return x * by


def swap(x):
    return x.reshape(-1, 2)[:, ::-1].reshape(-1)
