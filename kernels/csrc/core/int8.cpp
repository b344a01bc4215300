#include "int8.h"

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace fixcore {
namespace {

constexpr Index kQuad = Int8Conv::kQuad;

// NaN gives the least.
INLINE float clamped(float value, float least, float most) {
  value = value > least ? value : least;
  return value < most ? value : most;
}

template <int Lanes>
using Sums = typename VectorOf<std::uint32_t, Lanes>::Type;  // Unsigned, so that a damaged model's sums wrap.

// An instruction set gives the shape of its tile of sums, and dot(): to each lane it adds the products of the lane's
// four weights with the four bytes of `quad`. kFlip is what it needs the inputs to be less by.
struct Portable {
  static constexpr int kLanes = 4, kRows = 4, kVectors = 2, kFlip = 0;
  static INLINE void dot(Sums<4>& sums, std::uint32_t quad, const Sums<4>& weights) {
    using Halves = VectorOf<std::int16_t, 8>::Type;
    using Bits = VectorOf<std::uint16_t, 8>::Type;
    using Words = VectorOf<std::int32_t, 4>::Type;
    const Bits x = reinterpret_cast<Bits>(Sums<4>{} + quad), w = reinterpret_cast<Bits>(weights);
    const Halves even = reinterpret_cast<Halves>(w << 8) >> 8, odd = reinterpret_cast<Halves>(w) >> 8;
    const Halves pairs = even * reinterpret_cast<Halves>(x & 255) + odd * reinterpret_cast<Halves>(x >> 8);
    const Sums<4> both = reinterpret_cast<Sums<4>>(pairs);
    sums += reinterpret_cast<Sums<4>>((reinterpret_cast<Words>(both << 16) >> 16) + (reinterpret_cast<Words>(both) >> 16));
  }
};

// Rounds `count` floats. The clamp comes between the product and the sum, so that they are never fused.
template <int Flip>
INLINE void quantise_run(const float* x, Index count, float gain, int zero_point, std::uint8_t* __restrict out) {
  const float least = static_cast<float>(-zero_point), most = static_cast<float>(255 - zero_point);
  for (Index i = 0; i < count; ++i) {
    const std::uint32_t rounded = bit_cast<std::uint32_t>(clamped(x[i] * gain, least, most) + kRounder);
    out[i] = static_cast<std::uint8_t>(rounded + zero_point - Flip);
  }
}

// To (images, padded side, padded side, conv.planes) bytes.
template <int Flip>
INLINE void quantise(const Int8Conv& conv, const Map& in, Index images, std::uint8_t* out) {
  const Index padding = conv.window.padding, planes = conv.planes, line = (in.side + 2 * padding) * planes;
  std::memset(out, conv.zero_point - Flip, images * conv.scratch_bytes(in.side));
  for (Index image = 0; image < images; ++image, out += padding * line) {
    out += padding * line;
    for (Index row = 0; row < in.side; ++row, out += line) {
      std::uint8_t* first = out + padding * planes;
      quantise_run<Flip>(in.at(image, row, 0), in.side * in.planes, conv.gain, conv.zero_point, first);
      if (planes == in.planes) continue;
      // Spread the pixels out to whole quads, from the last. The bytes between them meet weights of 0.
      for (Index column = in.side - 1; column > 0; --column) {
        for (Index quad = planes - kQuad; quad >= 0; quad -= kQuad) {
          std::memmove(first + column * planes + quad, first + column * in.planes + quad, kQuad);
        }
      }
    }
  }
}

// Where the windows of some positions start, and where their outputs go.
struct Tile {
  static constexpr int kMostRows = 8;
  const std::uint8_t* x[kMostRows];
  float* y[kMostRows];
  Index top, bottom, left, right;  // The kernel's rows and columns to multiply. In every window, the rest meet zeros.
};

// Rows by Vectors of results from output `first` on. Only the last vector may be cut short.
template <typename Set, int Rows, int Vectors>
INLINE void multiply_tile(const Int8Conv& conv, const Tile& tile, Index line, Index first, Index outputs, bool relu) {
  constexpr int kLanes = Set::kLanes;
  using Floats = typename Simd<kLanes>::Vector;
  const std::int8_t* columns[Vectors];
  Sums<kLanes> sums[Rows][Vectors];
  UNROLL for (int v = 0; v < Vectors; ++v) {
    const std::size_t output = first + v * kLanes;
    columns[v] = conv.lines[output / kWidest * conv.panel_lines()].weights[output % kWidest];
    Sums<kLanes> bias, weight_sum;
    std::memcpy(&bias, &conv.biases[output], sizeof bias);
    std::memcpy(&weight_sum, &conv.weight_sums[output], sizeof weight_sum);
    UNROLL for (int r = 0; r < Rows; ++r) sums[r][v] = bias - weight_sum * std::uint32_t(conv.zero_point - Set::kFlip);
  }
  for (Index y = tile.top; y < tile.bottom; ++y) {
    Index i = y * line + tile.left * conv.planes;
    Index offset = (y * conv.window.kernel + tile.left) * conv.planes / kQuad * Index{sizeof(Int8Conv::Line)};
    const Index end = y * line + tile.right * conv.planes;
    do {
      Sums<kLanes> weights[Vectors];
      UNROLL for (int v = 0; v < Vectors; ++v) weights[v] = *reinterpret_cast<const Sums<kLanes>*>(columns[v] + offset);
      UNROLL for (int r = 0; r < Rows; ++r) {
        std::uint32_t quad;
        std::memcpy(&quad, tile.x[r] + i, sizeof quad);
        UNROLL for (int v = 0; v < Vectors; ++v) Set::dot(sums[r][v], quad, weights[v]);
      }
      offset += sizeof(Int8Conv::Line);
    } while ((i += kQuad) != end);
  }

  const Floats least = Floats{} + (relu ? 0 : conv.least_output), most = Floats{} + conv.most_output;
  const float step = conv.output_scale;
  UNROLL for (int v = 0; v < Vectors; ++v) {
    const Index output = first + v * kLanes;
    const Floats scale = Simd<kLanes>::at(&conv.scales[output]).v;
    UNROLL for (int r = 0; r < Rows; ++r) {
      Floats y = __builtin_convertvector(reinterpret_cast<typename Simd<kLanes>::Words>(sums[r][v]), Floats) * scale;
      y = y > least ? y : least;
      y = y < most ? y : most;
      y = ((y + kRounder) - kRounder) * step;
      if (v + 1 < Vectors || output + kLanes <= outputs) {
        Simd<kLanes>::at(tile.y[r] + output).v = y;
      } else {
        float tail[kLanes];
        Simd<kLanes>::at(tail).v = y;
        std::copy_n(tail, outputs - output, tile.y[r] + output);
      }
    }
  }
}

// One block of outputs at every position, so that its weights come from memory once. A tile takes the same position
// of each image in turn, so that it can skip the padding, which is nearly a third of the work on a map of 4 by 4.
template <typename Set, int Vectors>
INLINE void multiply_block(const Int8Conv& conv, const std::uint8_t* bytes, Index side, const Map& out, Index images,
                           Index first, bool relu) {
  const auto [kernel, stride, padding] = conv.window;
  const Index line = (side + 2 * padding) * conv.planes;
  const Index zeros = conv.zero_point == Set::kFlip ? padding : 0;  // The padding, if its bytes are 0.
  const Index begin = zeros, end = side + 2 * padding - zeros;      // The rows and columns between them.
  Index image = 0, row = 0, column = 0;
  for (Index left = images * out.side * out.side; left > 0;) {
    const Index rows = left > 4 ? Set::kRows : 4;
    Tile tile;
    tile.top = tile.left = kernel, tile.bottom = tile.right = 0;
    for (Index r = 0; r < rows; ++r) {  // If too few are left, the last is repeated.
      const Index y = row * stride, x = column * stride;
      tile.x[r] = bytes + image * conv.scratch_bytes(side) + y * line + x * conv.planes;
      tile.y[r] = out.at(image, row, column);
      tile.top = std::min(tile.top, std::max<Index>(begin - y, 0));
      tile.left = std::min(tile.left, std::max<Index>(begin - x, 0));
      tile.bottom = std::max(tile.bottom, std::min(end - y, kernel));
      tile.right = std::max(tile.right, std::min(end - x, kernel));
      if (--left <= 0 || ++image < images) continue;
      image = 0;
      if (++column == out.side) column = 0, ++row;
    }
    if (Set::kRows > 4 && rows == 4) {
      multiply_tile<Set, 4, Vectors>(conv, tile, line, first, out.planes, relu);
    } else {
      multiply_tile<Set, Set::kRows, Vectors>(conv, tile, line, first, out.planes, relu);
    }
  }
}

template <typename Set>
INLINE void convolve(const Int8Conv& conv, const Map& in, const Map& out, Index images, bool relu, std::uint8_t* bytes) {
  constexpr Index kBlock = Set::kVectors * Set::kLanes;
  quantise<Set::kFlip>(conv, in, images, bytes);
  Index first = 0;
  for (; first + kBlock - Set::kLanes < out.planes; first += kBlock) {
    multiply_block<Set, Set::kVectors>(conv, bytes, in.side, out, images, first, relu);
  }
  for (; first < out.planes; first += Set::kLanes) multiply_block<Set, 1>(conv, bytes, in.side, out, images, first, relu);
}

// An entry point that is compiled for the instructions of its set. `flatten` inlines dot(), which has them too.
#define KERNEL(name, Set, ...)                                                                                  \
  __attribute__((flatten, ##__VA_ARGS__)) void name(const Int8Conv& conv, const Map& in, const Map& out, Index images, \
                                                    bool relu, std::uint8_t* scratch) {                         \
    convolve<Set>(conv, in, out, images, relu, scratch);                                                        \
  }

KERNEL(portable, Portable, noinline)

#if defined(__x86_64__)

#define AVX2 target("avx2,fma")
struct Avx2 {
  static constexpr int kLanes = 8, kRows = 4, kVectors = 2, kFlip = 0;
  __attribute__((AVX2)) static void dot(Sums<8>& sums, std::uint32_t quad, const Sums<8>& weights) {
    const __m256i pairs = _mm256_maddubs_epi16(_mm256_set1_epi32(quad), __m256i(weights));
    sums += Sums<8>(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1)));
    asm("" : "+x"(sums));  // Or GCC would keep a second copy of each sum.
  }
};
KERNEL(avx2, Avx2, AVX2)

#if __GNUC__ >= 11
#define AVX_VNNI target("avx2,fma,avxvnni")
struct AvxVnni {
  static constexpr int kLanes = 8, kRows = 6, kVectors = 2, kFlip = 0;
  __attribute__((AVX_VNNI)) static void dot(Sums<8>& sums, std::uint32_t quad, const Sums<8>& weights) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(_mm256_set1_epi32(quad)), "x"(weights));
  }
};
KERNEL(avx_vnni, AvxVnni, AVX_VNNI)
#endif

#define AVX512_VNNI target("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni,fma")
struct Avx512Vnni {
  static constexpr int kLanes = 16, kRows = 6, kVectors = 4, kFlip = 0;
  // With the intrinsic, GCC moves every sum to another register and back.
  __attribute__((AVX512_VNNI)) static void dot(Sums<16>& sums, std::uint32_t quad, const Sums<16>& weights) {
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(_mm512_set1_epi32(quad)), "v"(weights));
  }
};
KERNEL(avx512_vnni, Avx512Vnni, AVX512_VNNI)

#elif defined(__aarch64__) && (defined(__ARM_FEATURE_DOTPROD) || defined(__linux__))

#if defined(__ARM_FEATURE_DOTPROD)
#define ARM_DOT unused
#elif defined(__clang__)
#define ARM_DOT target("dotprod")
#else
#define ARM_DOT target("arch=armv8.2-a+dotprod")
#endif
struct ArmDot {
  static constexpr int kLanes = 4, kRows = 6, kVectors = 4, kFlip = 128;  // Both its factors are signed.
  __attribute__((ARM_DOT)) static void dot(Sums<4>& sums, std::uint32_t quad, const Sums<4>& weights) {
    asm("sdot %0.4s, %1.16b, %2.16b" : "+w"(sums) : "w"(Sums<4>{} + quad), "w"(weights));
  }
};
KERNEL(arm_dot, ArmDot, ARM_DOT)

#endif

}  // namespace

Int8Conv::Int8Conv(Index inputs, Index outputs, Window2d window, const float* weight, const float* bias,
                   const float* weight_scale, Rounding input, Rounding output)
    : window(window), planes(round_up(inputs, kQuad)), gain(1 / input.scale),
      zero_point(static_cast<int>(clamped(input.zero_point, 0, 255))), output_scale(output.scale),
      least_output(-clamped(output.zero_point, 0, 255)), most_output(least_output + 255),
      lines(blocks_in(outputs, kWidest) * panel_lines()),
      biases(round_up(outputs, kWidest)), weight_sums(biases.size()), scales(biases.size()) {
  for (Index i = 0; i < outputs; ++i) scales[i] = input.scale * weight_scale[i] / output.scale;
  for (Index output = 0; output < outputs; ++output) {
    Line* panel = &lines[output / kWidest * panel_lines()];
    for (Index input = 0; input < inputs; ++input) {
      for (Index tap = 0; tap < window.kernel * window.kernel; ++tap) {
        const auto value = static_cast<std::int8_t>(clamped(*weight++, -kLargestWeight, kLargestWeight));
        panel[(tap * planes + input) / kQuad].weights[output % kWidest][input % kQuad] = value;
        weight_sums[output] += value;
      }
    }
    biases[output] = static_cast<std::int32_t>(clamped(bias[output], -1e9f, 1e9f));
  }
}

Int8Kernel int8_portable() { return portable; }

Int8Kernel int8_avx2() {
#if defined(AVX2)
  if (__builtin_cpu_supports("avx2")) return avx2;
#endif
  return nullptr;
}

Int8Kernel int8_avx_vnni() {
#if defined(AVX_VNNI)
  if (__builtin_cpu_supports("avxvnni")) return avx_vnni;
#endif
  return nullptr;
}

Int8Kernel int8_avx512_vnni() {
#if defined(AVX512_VNNI)
  if (__builtin_cpu_supports("avx512vnni")) return avx512_vnni;
#endif
  return nullptr;
}

Int8Kernel int8_arm_dot() {
#if defined(ARM_DOT) && defined(__ARM_FEATURE_DOTPROD)
  return arm_dot;
#elif defined(ARM_DOT)
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? arm_dot : nullptr;
#else
  return nullptr;
#endif
}

}  // namespace fixcore
