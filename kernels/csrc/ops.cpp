#include "ops.h"

#include <algorithm>
#include <cmath>

// Code takes the instruction set of the function that it is inlined into: see the end of this file.
#define INLINE inline __attribute__((always_inline))
// Unrolling lets an array of accumulators live in registers.
#define UNROLL _Pragma("GCC unroll 8")

namespace fixcore {

Linear::Linear(Index inputs, Index outputs, const float* weight, const float* bias)
    : inputs_(inputs), outputs_(outputs), packed_((outputs + kPad - 1) / kPad * (inputs + 1)) {
  for (Index output = 0; output < outputs; ++output) {
    const Index first = output / kPanel * kPanel, width = panel_width(first);
    float* column = const_cast<float*>(panel(first)) + (output - first);
    column[0] = bias[output];
    for (Index input = 0; input < inputs; ++input) column[(input + 1) * width] = weight[output * inputs + input];
  }
}

Index Linear::panel_width(Index first) const { return std::min(kPanel, (outputs_ - first + kPad - 1) / kPad * kPad); }

float softmax(float* x, Index count) {
  const float top = *std::max_element(x, x + count);
  float sum = 0;
  for (Index i = 0; i < count; ++i) sum += x[i] = std::exp(x[i] - top);
  for (Index i = 0; i < count; ++i) x[i] /= sum;
  return 1 / sum;
}

namespace {

using Float4 = float __attribute__((vector_size(16), aligned(4), may_alias));
using Float8 = float __attribute__((vector_size(32), aligned(4), may_alias));

template <int Lanes>
struct Simd;
template <>
struct Simd<4> {
  using Vector = Float4;
};
template <>
struct Simd<8> {
  using Vector = Float8;
};

// Some rows of x, against the columns of one panel that are still to do.
struct Strip {
  const float* x;
  const float* weights;
  float* y;
  Index inputs, outputs, panel_width, columns;
  Then then;
};

// Rows by Vectors of results, summed in registers. Moves the strip on past them.
template <int Lanes, int Rows, int Vectors>
INLINE void multiply_tile(Strip& strip) {
  using Vector = typename Simd<Lanes>::Vector;
  const float* weights = strip.weights;
  Vector sums[Rows][Vectors];
  UNROLL for (int r = 0; r < Rows; ++r) {
    UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = *reinterpret_cast<const Vector*>(weights + v * Lanes);
  }
  for (Index k = 0; k < strip.inputs; ++k) {
    weights += strip.panel_width;
    UNROLL for (int r = 0; r < Rows; ++r) {
      const float x = strip.x[r * strip.inputs + k];
      UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] += x * *reinterpret_cast<const Vector*>(weights + v * Lanes);
    }
  }
  UNROLL for (int r = 0; r < Rows; ++r) {
    UNROLL for (int v = 0; v < Vectors; ++v) {
      float* y = strip.y + r * strip.outputs + v * Lanes;
      Vector sum = sums[r][v];
      if (strip.then == Then::relu) sum = sum < 0 ? Vector{} : sum;
      if (const Index left = strip.columns - v * Lanes; left >= Lanes) {
        Vector& out = *reinterpret_cast<Vector*>(y);
        out = strip.then == Then::add ? out + sum : sum;
      } else {
        // Lanes are picked by constants: taking the vector's address would keep it out of its register.
        UNROLL for (int i = 0; i < Lanes - 1; ++i) {
          if (i < left) y[i] = strip.then == Then::add ? y[i] + sum[i] : sum[i];
        }
      }
    }
  }
  const Index done = std::min<Index>(Vectors * Lanes, strip.columns);
  strip.weights += done, strip.y += done, strip.columns -= done;
}

// As many tiles of this width as fit, then one narrower tile.
template <int Lanes, int Rows, int Vectors>
INLINE void multiply_strip(Strip& strip) {
  while (strip.columns > (Vectors - 1) * Lanes) multiply_tile<Lanes, Rows, Vectors>(strip);
  if constexpr (Vectors > 1) multiply_strip<Lanes, Rows, Vectors - 1>(strip);
}

template <int Lanes>
INLINE void linear(const Linear& layer, const float* x, Index rows, float* y, Then then) {
  const Index inputs = layer.inputs(), outputs = layer.outputs();
  for (Index first = 0; first < outputs; first += Linear::kPanel) {
    const Index width = layer.panel_width(first), columns = std::min(width, outputs - first);
    const float* panel = layer.panel(first);
    for (Index row = 0; row < rows;) {
      Strip strip{x + row * inputs, panel, y + row * outputs + first, inputs, outputs, width, columns, then};
      if (rows - row >= 4) {  // 12 sums, 3 weights and an input fill the 16 registers.
        multiply_strip<Lanes, 4, 3>(strip);
        row += 4;
      } else {  // A lone row needs 8 independent sums to hide the latency of a multiply-add.
        multiply_strip<Lanes, 1, 8>(strip);
        row += 1;
      }
    }
  }
}

INLINE void layer_norm(const Norm& norm, const float* x, Index rows, float* y) {
  const Index width = static_cast<Index>(norm.weight.size());
  const float *weight = norm.weight.data(), *bias = norm.bias.data();
  for (Index row = 0; row < rows; ++row, x += width, y += width) {
    float sum = 0, squares = 0;
#pragma omp simd reduction(+ : sum)
    for (Index i = 0; i < width; ++i) sum += x[i];
    const float mean = sum / static_cast<float>(width);
#pragma omp simd reduction(+ : squares)
    for (Index i = 0; i < width; ++i) squares += (x[i] - mean) * (x[i] - mean);
    const float scale = 1 / std::sqrt(squares / static_cast<float>(width) + 1e-5f);
#pragma omp simd
    for (Index i = 0; i < width; ++i) y[i] = (x[i] - mean) * scale * weight[i] + bias[i];
  }
}

template <int Lanes>
INLINE void attend(const float* query, const float* cache, Index steps, Index width, Index heads, float* scores,
                   float* y) {
  using Vector = typename Simd<Lanes>::Vector;
  const Index size = width / heads, whole = size / Lanes * Lanes;
  const float scale = 1 / std::sqrt(static_cast<float>(size));
  for (Index head = 0; head < heads; ++head, query += size, cache += size, y += size) {
    for (Index t = 0; t < steps; ++t) {
      const float* key = cache + 2 * t * width;
      Vector products{};
      for (Index i = 0; i < whole; i += Lanes) {
        products += *reinterpret_cast<const Vector*>(query + i) * *reinterpret_cast<const Vector*>(key + i);
      }
      float dot = 0;
      UNROLL for (int lane = 0; lane < Lanes / 2; ++lane) dot += products[lane] + products[lane + Lanes / 2];
      for (Index i = whole; i < size; ++i) dot += query[i] * key[i];
      scores[t] = dot * scale;
    }
    softmax(scores, steps);
    const float* values = cache + width;
    for (Index i = 0; i < whole; i += Lanes) {
      Vector sum{};
      for (Index t = 0; t < steps; ++t) sum += scores[t] * *reinterpret_cast<const Vector*>(values + 2 * t * width + i);
      *reinterpret_cast<Vector*>(y + i) = sum;
    }
    for (Index i = whole; i < size; ++i) {
      y[i] = 0;
      for (Index t = 0; t < steps; ++t) y[i] += scores[t] * values[2 * t * width + i];
    }
  }
}

#if defined(__x86_64__) || defined(__i386__)
#define HAS_AVX2_PATH

// Gives a kernel an entry point that is compiled for AVX2 and FMA, whatever the rest of the build targets.
template <auto kernel, typename... Args>
__attribute__((target("avx2,fma"))) void avx2(Args... args) {
  kernel(args...);
}
#endif

}  // namespace

std::vector<Ops> available_ops() {
  std::vector<Ops> all;
#ifdef HAS_AVX2_PATH
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    all.push_back({"avx2", avx2<linear<8>, const Linear&>, avx2<layer_norm, const Norm&>, avx2<attend<8>>});
  }
#endif
  all.push_back({"portable", linear<4>, layer_norm, attend<4>});  // SSE2 on x86-64, NEON on 64-bit Arm.
  return all;
}

}  // namespace fixcore
