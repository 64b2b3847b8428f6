"""The inputs and the exact results of the half built-ins. Results are computed in float64, and rounded when judged."""

import math
from functools import cache

import numpy as np
from half_device import TYPES, Case, last_place

EVERY_HALF = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
INTEGERS = [name for name, dtype in TYPES.items() if np.issubdtype(dtype, np.integer)]
ROUNDINGS = {"_rte": np.rint, "_rtz": np.trunc, "_rtp": np.ceil, "_rtn": np.floor}
_EDGES = np.float16([0, 2**-24, 2**-14 - 2**-24, 2**-14, 0.5, 1, 1.5, 2, 3, 2048, 65504, np.inf, np.nan])
quietly = np.errstate(all="ignore")


def only(where, values):
    """`values`, to be checked only where the standard defines them."""
    return np.ma.masked_array(values, ~where)


def _each(function, *arrays):
    """A function of Python's math module over arrays, with NaN for its errors."""

    def call(*values):
        try:
            return function(*values)
        except ValueError:
            return math.nan
        except OverflowError:
            return math.inf

    return np.array(list(map(call, *(array.tolist() for array in arrays))))


def _truth(code, values, width):
    return Case(code, values.astype(int), type="int") if width == 1 else Case(code, -values.astype(int), type="short")


@cache
@quietly
def math_of_one():
    h = EVERY_HALF.astype(np.float64)
    finite, turn = np.isfinite(h), np.pi * np.fmod(h, 2)
    pole, ordinary = (h <= 0) & (h == np.floor(h)), finite & (h != 0)
    mantissa, exponent = np.frexp(h)
    gamma, log_gamma = _each(math.gamma, h), np.where(pole, np.inf, _each(math.lgamma, h))
    # The standard sets no limit for lgamma, and beside its zeros NVIDIA's is off by more than one rounding.
    log_gamma = only((log_gamma == 0) | ~(abs(log_gamma) < 1e-4), log_gamma)
    fraction = np.where(np.isinf(h) | (h == 0), np.copysign(0, h), np.minimum(h - np.floor(h), 1 - 2**-11))
    same_name = ["acos", "acosh", "asin", "asinh", "atan", "atanh", "cbrt", "cos", "cosh", "degrees", "exp", "exp2"]
    same_name += ["expm1", "log", "log10", "log1p", "log2", "radians", "sin", "sinh", "tan", "tanh"]
    return [
        *(Case(f"{name}(h)", getattr(np, name)(h), 2) for name in same_name),
        *(Case(f"{name}pi(h)", getattr(np, name)(h) / np.pi, 2) for name in ("acos", "asin", "atan")),
        *(Case(f"{name}(h)", getattr(np, name)(h)) for name in ("ceil", "fabs", "floor", "rint", "sqrt", "trunc")),
        Case("sinpi(h)", np.sin(turn), 2),
        Case("cospi(h)", np.cos(turn), 2),
        Case("tanpi(h)", np.where(abs(np.fmod(h, 1)) == 0.5, np.sin(turn) * np.inf, np.tan(turn)), 2),
        Case("exp10(h)", 10**h, 2),
        Case("rsqrt(h)", 1 / np.sqrt(h), 1),
        Case("erf(h)", _each(math.erf, h), 4),
        Case("erfc(h)", _each(math.erfc, h), 4),
        Case("tgamma(h)", np.where(h == 0, 1 / h, gamma), 4),
        Case("lgamma(h)", log_gamma, 4),
        Case("lgamma_r(h, &whole)", log_gamma, 4),
        Case("lgamma_r(h, &whole), whole", only(finite & ~pole, np.copysign(1, gamma)), type="int"),
        Case("round(h)", np.copysign(np.floor(abs(h) + 0.5), h)),
        Case("sign(h)", np.where(np.isnan(h), 0, np.where(h == 0, h, np.sign(h)))),
        Case("logb(h)", np.floor(np.log2(abs(h)))),
        Case("ilogb(h)", only(ordinary, exponent - 1), type="int"),
        Case("frexp(h, &whole)", mantissa),
        Case("frexp(h, &whole), whole", only(finite, exponent), type="int"),
        Case("modf(h, &part)", np.modf(h)[0]),
        Case("modf(h, &part), part", np.trunc(h)),
        Case("fract(h, &part)", fraction),
        Case("fract(h, &part), part", np.floor(h)),
        Case("sincos(h, &part)", np.sin(h), 2),
        Case("sincos(h, &part), part", np.cos(h), 2),
        Case("nan(as_ushort#(h))", h * np.nan),
        Case("-h", -h),
    ]


@quietly
def classifications(width):
    h = EVERY_HALF
    return [
        *(_truth(f"{name}(h)", getattr(np, name)(h), width) for name in ("isfinite", "isinf", "isnan", "signbit")),
        _truth("isnormal(h)", np.isfinite(h) & (abs(h) >= 2**-14), width),
        _truth("!h", h == 0, width),
        Case("as_ushort#(h)", h.view(np.uint16), type="ushort"),
        Case("as_half#(as_short#(h))", h),
    ]


@cache
def half_inputs():
    """h is every half. x, y and z are every triple of edge values, then random bits. u and v are small eighths."""
    random, count = np.random.default_rng(0), 1 << 16
    halves = random.integers(0, 1 << 16, (3, count), np.uint16).view(np.float16)
    halves[np.isnan(halves)] = np.nan  # OpenCL need not support signalling NaNs.
    edges = np.reshape(np.meshgrid(*[np.concatenate([_EDGES, -_EDGES])] * 3), (3, -1))
    halves[:, : edges.shape[1]] = edges
    # Products that lie midway between two halves, so that a tiny z decides how fma rounds.
    halves[0, -512:], halves[1, -512:], halves[2, -512:] = np.arange(1025, 2049, 2), 1.5, [2**-24, -(2**-24)] * 256
    u, v = (random.integers(-16, 17, (2, count)) / 8).astype(np.float16)
    n = np.where(random.random(count) < 0.9, random.integers(-45, 46, count), random.integers(-400, 400, count))
    return {"h": EVERY_HALF, "x": halves[0], "y": halves[1], "z": halves[2], "u": u, "v": v, "n": n.astype(np.int32)}


@quietly
def _widened():
    return [array.astype(np.float64) for array in half_inputs().values()]


@quietly
def _fused(x, y, z):
    """x * y + z, moved a little towards what float64 lost, so that rounding it to half is rounding once."""
    total = x * y + z
    lost = np.where(abs(x * y) > abs(z), z - (total - x * y), x * y - (total - z))
    return np.where(np.isfinite(total) & (lost != 0), np.nextafter(total, lost * np.inf), total)


@cache
@quietly
def math_of_several():
    _, x, y, z, u, v, n = _widened()
    # Which of two zeros is the larger is left open, and so are min, max and clamp of a NaN.
    apart, numbers = (x != 0) | (y != 0), np.isfinite(x) & np.isfinite(y)
    remainder = _each(math.remainder, x, y)
    quotient = np.rint((x - remainder) / y)
    root = np.where(
        n % 2 == 1, np.copysign(abs(x) ** (1 / n), x), np.where((x < 0) | (n == 0), np.nan, abs(x) ** (1 / n))
    )
    ramp = np.clip((u + 1) / 2, 0, 1)
    return [
        Case("atan2(x, y)", np.atan2(x, y), 2),
        Case("atan2pi(x, y)", np.atan2(x, y) / np.pi, 2),
        Case("hypot(x, y)", np.hypot(x, y), 2),
        Case("pow(x, y)", x**y, 4),
        Case("pow(x, u)", x**u, 4),
        Case("powr(x, u)", only(np.isfinite(x) & (x != 0), np.where(x < 0, np.nan, x**u)), 4),
        Case("pown(x, n)", x**n, 4),
        Case("rootn(x, n)", root, 4),
        Case("ldexp(x, n)", x * 2**n),
        Case("copysign(x, y)", only(~np.isnan(y), np.copysign(x, y))),
        Case("fdim(x, y)", np.where(x <= y, 0, x - y)),
        Case("fmod(x, y)", np.fmod(x, y)),
        Case("remainder(x, y)", remainder),
        Case("remquo(x, y, &whole)", remainder),
        Case("remquo(x, y, &whole), whole % 128", only(numbers & (y != 0), np.fmod(quotient, 128)), type="int"),
        Case("nextafter(x, y)", np.where(x == y, y, np.nextafter(x.astype(np.float16), y.astype(np.float16)))),
        Case("fmax(x, y)", only(apart, np.fmax(x, y))),
        Case("fmin(x, y)", only(apart, np.fmin(x, y))),
        Case("max(x, y)", only(apart & numbers, np.fmax(x, y))),
        Case("min(x, y)", only(apart & numbers, np.fmin(x, y))),
        Case("maxmag(x, y)", only(apart, np.select([abs(x) > abs(y), abs(y) > abs(x)], [x, y], np.fmax(x, y)))),
        Case("minmag(x, y)", only(apart, np.select([abs(x) < abs(y), abs(y) < abs(x)], [x, y], np.fmin(x, y)))),
        Case("clamp(x, y, z)", only(numbers & (y <= z) & (y != 0) & (z != 0), np.clip(x, y, z))),
        Case("step(x, y)", np.where(y < x, 0, 1)),
        Case("fma(x, y, z)", _fused(x, y, z)),
        Case("mad(u, v, u)", u * v + u, 1),
        Case("mix(u, v, fabs(u) / 2)", u + (v - u) * abs(u) / 2, 1),
        Case("smoothstep((half#)-1, (half#)1, u)", ramp * ramp * (3 - 2 * ramp), 2),
        # The forms that take scalars beside vectors.
        Case("fmax(x, 1.5h)", np.fmax(x, 1.5)),
        Case("fmin(x, 1.5h)", np.fmin(x, 1.5)),
        Case("max(u, 0.5h)", np.fmax(u, 0.5)),
        Case("min(u, 0.5h)", np.fmin(u, 0.5)),
        Case("clamp(u, -1.0h, 0.5h)", np.clip(u, -1, 0.5)),
        Case("ldexp(x, -3)", x / 8),
        Case("step(0.5h, u)", np.where(u < 0.5, 0, 1)),
        Case("mix(u, v, 0.25h)", u + (v - u) / 4, 1),
        Case("smoothstep(-1.0h, 1.0h, u)", ramp * ramp * (3 - 2 * ramp), 2),
    ]


@quietly
def operators(width):
    _, x, y, z, _, _, n = half_inputs().values()
    comparisons = [("==", "isequal", x == y), ("!=", "isnotequal", x != y), ("<", "isless", x < y)]
    comparisons += [("<=", "islessequal", x <= y), (">", "isgreater", x > y), (">=", "isgreaterequal", x >= y)]
    unordered, chosen = np.isnan(x) | np.isnan(y), n != 0 if width == 1 else n < 0
    xs, ys, zs = (each.view(np.uint16) for each in (x, y, z))
    return [
        Case("x + y", x + y),
        Case("x - y", x - y),
        Case("x * y", x * y),
        Case("x / y", x / y),
        Case("x + y - z", x + y - z),
        Case("x * y * z", x * y * z),
        Case("x * y / z", x * y / z),
        Case("x < y ? y : z", np.where(x < y, y, z)),
        *(_truth(f"x {symbol} y", values, width) for symbol, _, values in comparisons),
        *(_truth(f"{name}(x, y)", values, width) for _, name, values in comparisons),
        _truth("islessgreater(x, y)", (x < y) | (x > y), width),
        _truth("isordered(x, y)", ~unordered, width),
        _truth("isunordered(x, y)", unordered, width),
        Case("select(x, y, convert_short#(n))", np.where(chosen, y, x)),
        Case("select(x, y, convert_ushort#(n))", np.where(chosen, y, x)),
        Case("bitselect(x, y, z)", (xs & ~zs | ys & zs).view(np.float16)),
    ]


@quietly
def geometry(width):
    def vectors(values):
        return values.reshape(-1, 4 if width == 3 else width)

    def total(values):
        return vectors(values)[:, :width].sum(axis=1).repeat(vectors(values).shape[1])

    _, x, _, _, u, v, _ = _widened()
    length = np.sqrt(total(x * x))
    cases = [
        Case("(half#)dot(u, v)", total(u * v), 1),
        Case("(half#)length(x)", only(np.isfinite(length), length), width + 0.5),
        Case("(half#)distance(u, v)", np.sqrt(total((u - v) ** 2)), 2 * width),
        Case("normalize(x)", only(np.isfinite(length), np.where(length == 0, x, x / length)), width + 1),
    ]
    if width >= 3:
        cross = np.pad(np.cross(vectors(u)[:, :3], vectors(v)[:, :3]), [(0, 0), (0, 1)])
        cases.append(Case("cross(u, v)", cross.ravel(), 1))
    return cases


@quietly
def conversions_from_half(targets):
    h, cases = EVERY_HALF.astype(np.float64), []
    for name in targets:
        for mode, rounding in {"": np.trunc, **ROUNDINGS}.items():
            if name not in INTEGERS:
                cases.append(Case(f"convert_{name}#{mode}(h)", h, type=name))
                continue
            limits, whole = np.iinfo(TYPES[name]), rounding(h)
            fits = (whole >= limits.min) & (whole <= limits.max)
            saturated = np.where(fits, whole, 0).astype(TYPES[name])
            saturated[whole < limits.min], saturated[whole > limits.max] = limits.min, limits.max
            cases.append(Case(f"convert_{name}#{mode}(h)", only(fits, saturated), type=name))
            cases.append(Case(f"convert_{name}#_sat{mode}(h)", saturated, type=name))
    return cases


@quietly
def conversion_inputs(sources, count=6 << 16):
    """For a real type: each half, each midpoint between two, and their nearest neighbours. For integers: any size."""
    random, inputs = np.random.default_rng(1), {}
    x = EVERY_HALF.astype(np.float64)
    places = np.concatenate([x, x + np.copysign(last_place(x) / 2, x)])
    for name in sources:
        dtype = TYPES[name]
        if name in INTEGERS:
            bits = np.iinfo(dtype).bits
            values = np.frombuffer(random.bytes(count * bits // 8), dtype) >> random.integers(0, bits, count, dtype)
        else:
            near = places.astype(dtype)
            values = random.permutation(np.concatenate([near, np.nextafter(near, np.inf), np.nextafter(near, -np.inf)]))
        inputs[f"a_{name}"] = values[:count]
    return inputs


@quietly
def conversions_to_half(inputs, width):
    cases = []
    for name, values in inputs.items():
        exact = values.astype(np.float64)
        unit = last_place(exact)
        for mode, rounding in {"": np.rint, **ROUNDINGS}.items():
            low = -65504 if mode in ("_rtz", "_rtp") else -np.inf
            high = 65504 if mode in ("_rtz", "_rtn") else np.inf
            rounded = np.where(np.isinf(exact), exact, np.clip(rounding(exact / unit) * unit, low, high))
            cases.append(Case(f"convert_half#{mode}({name})", rounded))
        if width == 1:
            cases.append(Case(f"(half){name}", exact))
    return cases
