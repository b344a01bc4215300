#include "ops.h"

#include <algorithm>
#include <cmath>

#include "average.h"
#include "copy.h"

namespace fixcore {
namespace {

template <int In, int Out>
INLINE void standardise_run(const Colours colours, const float* pixels, Index area, Index count, float* out,
                            Index step) {
  const float* mix = In == 1 ? colours.from_grey : colours.from_rgb;
#pragma omp simd
  for (Index i = 0; i < count; ++i) {
    UNROLL for (int c = 0; c < Out; ++c) {
      float value = pixels[i] * mix[c];
      if (In == 3) value = value + pixels[area + i] * mix[Out + c] + pixels[2 * area + i] * mix[2 * Out + c];
      out[i * step + c] = (value - colours.mean[c]) * colours.gain[c];
    }
  }
}

template <int In, int Out>
INLINE void standardise_rows(const Colours& colours, const float* pixels, Index rows, Index columns,
                             const Canvas& out) {
  const Index area = rows * columns;
  if (out.row_step == columns * out.column_step) rows = 1, columns = area;
  for (Index y = 0; y < rows; ++y, pixels += columns) {
    float* to = out.data + y * out.row_step;
    if (out.column_step == Out) {  // With a constant step, the compiler interleaves whole vectors.
      standardise_run<In, Out>(colours, pixels, area, columns, to, Out);
    } else {
      standardise_run<In, Out>(colours, pixels, area, columns, to, out.column_step);
    }
  }
}

INLINE void standardise(const Colours& colours, const float* pixels, Index channels, Index rows, Index columns,
                        const Canvas& out) {
  if (channels == 1 && colours.channels == 1) return standardise_rows<1, 1>(colours, pixels, rows, columns, out);
  if (channels == 1) return standardise_rows<1, 3>(colours, pixels, rows, columns, out);
  if (colours.channels == 1) return standardise_rows<3, 1>(colours, pixels, rows, columns, out);
  standardise_rows<3, 3>(colours, pixels, rows, columns, out);
}

// A row is one long chain of results, so Rows of them go side by side.
template <int Lanes, int Rows>
INLINE void normalise(const float* weight, const float* bias, Index width, const float* x, float* y) {
  using S = Simd<Lanes>;
  const Index whole = width / Lanes * Lanes;
  const float share = 1 / static_cast<float>(width);
  typename S::Vector sums[Rows] = {}, squares[Rows] = {};
  float mean[Rows], scale[Rows];
  for (Index i = 0; i < whole; i += Lanes) {
    UNROLL for (int r = 0; r < Rows; ++r) sums[r] += S::at(x + r * width + i).v;
  }
  UNROLL for (int r = 0; r < Rows; ++r) {
    mean[r] = S::sum(sums[r]);
    for (Index i = whole; i < width; i = opaque(i + 1)) mean[r] += x[r * width + i];
    mean[r] *= share;
  }
  for (Index i = 0; i < whole; i += Lanes) {
    UNROLL for (int r = 0; r < Rows; ++r) {
      const typename S::Vector centred = S::at(x + r * width + i).v - mean[r];
      squares[r] += centred * centred;
    }
  }
  UNROLL for (int r = 0; r < Rows; ++r) {
    float variance = S::sum(squares[r]);
    for (Index i = whole; i < width; i = opaque(i + 1)) {
      const float centred = x[r * width + i] - mean[r];
      variance += centred * centred;
    }
    scale[r] = 1 / std::sqrt(variance * share + 1e-5f);
  }
  for (Index i = 0; i < whole; i += Lanes) {
    const typename S::Vector gain = S::at(weight + i).v, offset = S::at(bias + i).v;
    UNROLL for (int r = 0; r < Rows; ++r) {
      S::at(y + r * width + i).v = (S::at(x + r * width + i).v - mean[r]) * scale[r] * gain + offset;
    }
  }
  for (Index i = whole; i < width; i = opaque(i + 1)) {
    UNROLL for (int r = 0; r < Rows; ++r) {
      y[r * width + i] = (x[r * width + i] - mean[r]) * scale[r] * weight[i] + bias[i];
    }
  }
}

template <int Lanes>
INLINE void layer_norm(const Norm& norm, const float* x, Index rows, float* y) {
  const Index width = static_cast<Index>(norm.weight.size());
  const float *weight = norm.weight.data(), *bias = norm.bias.data();
  for (; rows >= 4; rows -= 4, x += 4 * width, y += 4 * width) normalise<Lanes, 4>(weight, bias, width, x, y);
  for (; rows > 0; --rows, x += width, y += width) normalise<Lanes, 1>(weight, bias, width, x, y);
}

INLINE void add_waves(float position, const std::vector<float>& frequencies, float* y) {
  const Index count = static_cast<Index>(frequencies.size());
  if (!count) return;
  if (std::abs(position) * std::max(frequencies.front(), frequencies.back()) <= kLargestAngle) {
#pragma omp simd
    for (Index i = 0; i < count; ++i) {
      const auto [sine, cosine] = sin_cos(position * frequencies[i]);
      y[i] += sine, y[count + i] += cosine;
    }
  } else {
    for (Index i = 0; i < count; ++i) {
      y[i] += std::sin(position * frequencies[i]), y[count + i] += std::cos(position * frequencies[i]);
    }
  }
}

// In place and in whole vectors, so it goes on past `count`.
template <int Lanes>
INLINE void exponentiate(float* x, Index count) {
  for (Index first = 0; first < count; first += Lanes) {
#pragma omp simd
    for (Index i = 0; i < Lanes; ++i) x[first + i] = exp_negative(x[first + i]);
  }
}

template <int Lanes>
INLINE float softmax(const float* logits, Index count, float* probs) {
  float top = logits[0], sum = 0;
  for (Index i = 1; i < count; ++i) top = std::max(top, logits[i]);
  for (Index i = 0; i < count; ++i) probs[i] = logits[i] - top;
  exponentiate<Lanes>(probs, count);
  for (Index i = 0; i < count; ++i) sum += probs[i];
  for (Index i = 0; i < count; ++i) probs[i] /= sum;
  return 1 / sum;
}

INLINE float sigmoids(const float* logits, Index count, float* probs) {
  float least = 1;
  for (Index i = 0; i < count; ++i) {
    const float p = probs[i] = sigmoid(logits[i]), sureness = std::max(p, 1 - p);
    if (sureness < least || std::isnan(p)) least = sureness;
  }
  return least;
}

template <int Lanes>
INLINE void attend_with(Index size, const float* query, const float* cache, Index steps, Index width, Index heads,
                        float* scores, float* y) {
  using S = Simd<Lanes>;
  const Index whole = size / Lanes * Lanes;
  const float scale = 1 / std::sqrt(static_cast<float>(size));
  for (Index head = 0; head < heads; ++head) {
    const float* q = query + head * size;
    float *mine = scores + head * steps, top = -std::numeric_limits<float>::infinity();
    for (Index t = 0; t < steps; ++t) {
      const float* key = cache + 2 * t * width + head * size;
      typename S::Vector products{};
      for (Index i = 0; i < whole; i += Lanes) products += S::at(q + i).v * S::at(key + i).v;
      float dot = S::sum(products);
      for (Index i = whole; i < size; i = opaque(i + 1)) dot += q[i] * key[i];
      top = std::max(top, mine[t] = dot * scale);
    }
    for (Index t = 0; t < steps; t = opaque(t + 1)) mine[t] -= top;
  }
  exponentiate<Lanes>(scores, heads * steps);
  for (Index head = 0; head < heads; ++head, scores += steps, y += size) {
    const float* values = cache + width + head * size;
    float total = 0;
    for (Index t = 0; t < steps; t = opaque(t + 1)) total += scores[t];
    for (Index i = 0; i < whole; i += Lanes) {
      typename S::Vector sum{};
      for (Index t = 0; t < steps; ++t) sum += scores[t] * S::at(values + 2 * t * width + i).v;
      S::at(y + i).v = sum * (1 / total);
    }
    for (Index i = whole; i < size; ++i) {
      float sum = 0;
      for (Index t = 0; t < steps; t = opaque(t + 1)) sum += scores[t] * values[2 * t * width + i];
      y[i] = sum * (1 / total);
    }
  }
}

template <int Lanes>
INLINE void attend(const float* query, const float* cache, Index steps, Index width, Index heads, float* scores,
                   float* y) {
  // The usual size of a head is worth a copy in which the loops over it are gone.
  if (width == 16 * heads) return attend_with<Lanes>(16, query, cache, steps, width, heads, scores, y);
  attend_with<Lanes>(width / heads, query, cache, steps, width, heads, scores, y);
}

INLINE void lstm(const float* gates, Index width, float* state) {
#pragma omp simd
  for (Index i = 0; i < width; ++i) {
    const float input_gate = sigmoid(gates[i]), forget_gate = sigmoid(gates[width + i]);
    const float output_gate = sigmoid(gates[3 * width + i]);
    const float cell = forget_gate * state[width + i] + input_gate * hyperbolic_tangent(gates[2 * width + i]);
    state[i] = output_gate * hyperbolic_tangent(cell), state[width + i] = cell;
  }
}

// Each of these gives a kernel an entry point that is compiled for one instruction set, whatever the build targets.
template <typename Function>
struct Entry;
template <typename Result, typename... Args>
struct Entry<Result (*)(Args...)> {
  template <Result (*kernel)(Args...)>
  static Result portable(Args... args) {  // SSE2 on x86-64, NEON on 64-bit Arm.
    return kernel(args...);
  }
#if defined(__x86_64__)
  template <Result (*kernel)(Args...)>
  __attribute__((target("avx2,fma"))) static Result avx2(Args... args) {
    return kernel(args...);
  }
  template <Result (*kernel)(Args...)>
  __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,fma"))) static Result avx512(Args... args) {
    return kernel(args...);
  }
#endif
};

#define ENTRY(set, ...) Entry<decltype(&__VA_ARGS__)>::set<__VA_ARGS__>
// Heads are short, so attention takes at most 8 lanes.
#define OPS(name, set, lanes, int8)                                                                           \
  Ops {                                                                                                       \
    name, ENTRY(set, copy<lanes>), ENTRY(set, copy_small<lanes>), ENTRY(set, average<lanes>),                 \
        ENTRY(set, convolve<lanes>), ENTRY(set, standardise), ENTRY(set, layer_norm<lanes>),                  \
        ENTRY(set, add_waves), ENTRY(set, attend<std::min(lanes, 8)>), ENTRY(set, lstm),                      \
        ENTRY(set, softmax<lanes>), ENTRY(set, sigmoids), ENTRY(set, depthwise), ENTRY(set, max_pool),        \
        ENTRY(set, mean), ENTRY(set, finish), int8                                                            \
  }

std::vector<Ops> detect() {
  std::vector<Ops> all;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl")) {
    all.push_back(OPS("avx512", avx512, 16, int8_avx512_vnni() ? int8_avx512_vnni() : int8_avx2()));
  }
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (int8_avx_vnni()) all.push_back(OPS("avx2-vnni", avx2, 8, int8_avx_vnni()));
    all.push_back(OPS("avx2", avx2, 8, int8_avx2()));
  }
#endif
  if (int8_arm_dot()) all.push_back(OPS("neon-dot", portable, 4, int8_arm_dot()));
#if defined(FIXCORE_TEST_WIDE)  // AVX-512's form of each kernel, for the tests on a processor without it.
  all.push_back(OPS("wide", portable, 16, int8_portable()));
#endif
  all.push_back(OPS("portable", portable, 4, int8_portable()));
  return all;
}

}  // namespace

const std::vector<Ops>& available_ops() {
  static const std::vector<Ops> all = detect();
  return all;
}

}  // namespace fixcore
