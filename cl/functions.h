// The functions of the elementwise operators.
// Each takes the running value a, its operand b if it has one, and two constants k.

#define STEP(name, result) static inline float4 step_##name(float4 a, float4 b, float2 k) { return result; }

// pow for operands and a result in fp16. Such a result's logarithm is small, so it needs none of the extra
// precision on which pow spends most of its time.
static inline float4 short_pow(float4 a, float4 b) {
  const float4 size = fabs(a), power = ((size == 1.0f) | (b == 0.0f)) ? (float4)(1.0f) : exp2(b * log2(size));
  const int4 whole = rint(b) == b, odd = whole & (rint(0.5f * b) != 0.5f * b);
  return (~whole & (a < 0.0f) & (a > -INFINITY)) ? (float4)(NAN) : odd ? copysign(power, a) : power;
}

static inline float4 one_where(int4 condition) { return condition ? (float4)(1.0f) : (float4)(0.0f); }

STEP(none, a)
STEP(affine, a * k.x + k.y)
STEP(affine_bias_first, (a + k.y) * k.x)
STEP(clip, clip(a, k.x, k.y))
STEP(leaky_relu, a < 0.0f ? a * k.x : a)
STEP(sigmoid, 1.0f / (1.0f + exp(-a)))
STEP(tanh, tanh(a))
STEP(hard_sigmoid, clip(a * k.x + k.y, 0.0f, 1.0f))
STEP(hard_swish, a * clip(a * (1.0f / 6.0f) + 0.5f, 0.0f, 1.0f))
STEP(swish, a / (1.0f + exp(-k.x * a)))
STEP(gelu, 0.5f * a * (1.0f + erf(a * M_SQRT1_2_F)))
// (1 + tanh(u)) / 2 is the sigmoid of 2u. This form does not cancel, and does not need tanh to reach -1.
STEP(gelu_tanh, a / (1.0f + exp(-1.5957691216f * (a + 0.044715f * a * a * a))))
STEP(abs, fabs(a))
STEP(neg, -a)
STEP(exp, exp(a))
STEP(log, log(a))
STEP(sqrt, sqrt(a))
STEP(rsqrt, rsqrt(a))
STEP(square, a * a)
STEP(sin, sin(a))
STEP(cos, cos(a))
STEP(erf, erf(a))
STEP(reciprocal, 1.0f / a)
STEP(elu, a < 0.0f ? k.x * expm1(a) : a)
STEP(softplus, maximum(a, (float4)(0.0f)) + log1p(exp(-fabs(a))))  // In this form exp cannot overflow.
STEP(floor, floor(a))
STEP(ceil, ceil(a))
STEP(round, rint(a))
STEP(to_integer, trunc(a) + 0.0f)  // An integer has no -0.
STEP(to_bool, one_where(a != 0.0f))
STEP(to_half, from_half(to_half(a)))

STEP(add, a + b)
STEP(sub, a - b)
STEP(mul, a * b)
STEP(div, a / b)
STEP(max, maximum(a, b))
STEP(min, minimum(a, b))
STEP(pow, FP16 ? short_pow(a, b) : pow(a, b))
STEP(greater, one_where(a > b))
STEP(greater_or_equal, one_where(a >= b))
STEP(less, one_where(a < b))
STEP(less_or_equal, one_where(a <= b))
STEP(equal, one_where(a == b))
STEP(prelu, a < 0.0f ? a * b : a)
STEP(add_scaled, a + b * k.x)
STEP(standardize, a * rsqrt(b + k.x))
