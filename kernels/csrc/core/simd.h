// Vectors of any width, and arithmetic without branches, for the compiler to map onto each instruction set.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

// Code takes the instruction set of the function that it is inlined into: see the end of ops.cpp.
#define INLINED __attribute__((always_inline))
#define INLINE inline INLINED
// Unrolling lets an array of accumulators live in registers. With a sanitiser's checks, it takes minutes to compile.
#if defined(__SANITIZE_ADDRESS__)
#define UNROLL
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the kernels take a word's first byte for its lowest");

namespace fixcore {

using Index = std::int64_t;

constexpr Index kWidest = 16;  // The floats in the widest vector, and in a cache line.

constexpr Index blocks_in(Index count, Index block) { return (count + block - 1) / block; }
constexpr Index round_up(Index count, Index unit) { return blocks_in(count, unit) * unit; }

template <typename Lane, int Lanes>
struct VectorOf {
  typedef Lane Type __attribute__((vector_size(Lanes * sizeof(Lane)), may_alias));
};

template <int Lanes>
struct Simd {
  using Vector = typename VectorOf<float, Lanes>::Type;
  using Words = typename VectorOf<std::int32_t, Lanes>::Type;

#if defined(__aarch64__)
  static constexpr int kRegisters = 32;
#else
  static constexpr int kRegisters = Lanes == 16 ? 32 : 16;
#endif

  // A vector at any address. Clang takes a plain reference to a vector for aligned, whatever its type says, and on the
  // right of a += GCC goes by the member's type alone.
  struct __attribute__((packed, may_alias)) Unaligned {
    typedef float Loose __attribute__((vector_size(sizeof(Vector)), aligned(sizeof(float)), may_alias));
    Loose v;
  };
  static INLINE const Unaligned& at(const float* address) { return *reinterpret_cast<const Unaligned*>(address); }
  static INLINE Unaligned& at(float* address) { return *reinterpret_cast<Unaligned*>(address); }

  // A float less than 0 is so as an integer too. GCC would not keep a comparison of the widest vectors in a vector.
  static INLINE void relu(Vector& v) {
    const Words bits = reinterpret_cast<Words>(v), zeros{};
    v = reinterpret_cast<Vector>(Lanes < kWidest ? (bits > zeros ? bits : zeros) : bits & ~(bits >> 31));
  }

  static INLINE float sum(const Vector& v) {
    if constexpr (Lanes == 4) {
      return (v[0] + v[2]) + (v[1] + v[3]);
    } else {
      const auto* halves = reinterpret_cast<const typename Simd<Lanes / 2>::Vector*>(&v);
      return Simd<Lanes / 2>::sum(halves[0] + halves[1]);
    }
  }
};

// Lanes of a wider type, from as many values at any address. GCC makes one instruction of this loop.
template <typename Value, typename Vector>
INLINE void widen(const void* address, Vector& wide) {
  constexpr int kLanes = sizeof wide / sizeof wide[0];
  typename VectorOf<Value, kLanes>::Type values;
  std::memcpy(&values, address, sizeof values);
  UNROLL for (int i = 0; i < kLanes; ++i) wide[i] = values[i];
}

// Lane i takes lane source(i).
template <int (*source)(int), typename Vector, int... Lane>
INLINE void shuffle(Vector& v, std::integer_sequence<int, Lane...>) {
#if defined(__clang__)
  v = __builtin_shufflevector(v, v, source(Lane)...);
#else
  constexpr Vector kSources{source(Lane)...};
  v = __builtin_shuffle(v, kSources);
#endif
}

// Hides a loop's counter from the compiler, which would otherwise unroll or rewrite a loop that is too short to gain.
INLINE Index opaque(Index value) {
  asm("" : "+r"(value));
  return value;
}

template <typename To, typename From>
INLINE To bit_cast(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

// Horner's rule, from the highest power down.
template <typename... Lower>
INLINE float polynomial(float x, float highest, Lower... lower) {
  ((highest = highest * x + lower), ...);
  return highest;
}

// Adding this rounds a small float to a whole number, which is then in the low bits.
constexpr float kRounder = 12582912.0f;  // 1.5 * 2^23

// e^x for x <= 0, within about an ulp. Below -87 it stays at e^-87, which is still a normal float.
INLINE float exp_negative(float x) {
  x = x < -87.0f ? -87.0f : x;
  const float rounded = x * 1.44269504f + kRounder, n = rounded - kRounder;
  const float r = x - n * 0.693359375f + n * 2.12194440e-4f;  // ln 2 in two parts, so that the first product is exact.
  const float series = polynomial(r, 1.0f / 5040, 1.0f / 720, 1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f);
  return series * bit_cast<float>((bit_cast<std::uint32_t>(rounded) + 127) << 23);
}

INLINE float sigmoid(float x) {
  const float small = exp_negative(x < 0 ? x : -x);
  return (x < 0 ? small : 1.0f) / (1 + small);
}

INLINE float hyperbolic_tangent(float x) { return 2 * sigmoid(2 * x) - 1; }

constexpr float kLargestAngle = 8192;

struct Wave {
  float sine, cosine;
};

// Within 3e-7, for angles up to kLargestAngle.
INLINE Wave sin_cos(float x) {
  const float rounded = x * 0.318309886f + kRounder, n = rounded - kRounder;  // Half turns.
  const float r = x - n * 3.140625f - n * 9.67502593994140625e-4f - n * 1.509957991e-7f, r2 = r * r;
  const float odd = polynomial(r2, -1.0f / 39916800, 1.0f / 362880, -1.0f / 5040, 1.0f / 120, -1.0f / 6, 1.0f);
  const float even =
      polynomial(r2, 1.0f / 479001600, -1.0f / 3628800, 1.0f / 40320, -1.0f / 720, 1.0f / 24, -0.5f, 1.0f);
  const std::uint32_t sign = bit_cast<std::uint32_t>(rounded) << 31;
  const float flip = bit_cast<float>(bit_cast<std::uint32_t>(1.0f) | sign);
  return {flip * odd * r, flip * even};
}

}  // namespace fixcore
