// A convolution whose products are of 8-bit integers. Every instruction set gives the same floats, to the bit.
#pragma once

#include "maps.h"

namespace fixcore {

// How floats are held in bytes: x becomes round(x / scale) + zero_point, from 0 to 255.
struct Rounding {
  float scale, zero_point;
};

// Its input is rounded to bytes. An output is the sum of its bias and its weights times (byte - zero_point), and that
// times their scales. It is rounded too, as the fused kernels of ONNX runtimes round it, but is stored as a float.
struct Int8Conv {
  static constexpr Index kQuad = 4;  // An instruction multiplies this many inputs for each output, and sums them.
  // AVX2 sums each pair of products in 16 bits, where they would saturate with weights larger than this.
  static constexpr int kLargestWeight = 64;

  // A line has one quad of weights for each of kWidest outputs. A panel has a line for each quad of the window.
  struct alignas(kWidest * kQuad) Line {
    std::int8_t weights[kWidest][kQuad];
  };

  Int8Conv() = default;
  // `weight` is (outputs, inputs, kernel, kernel). It and `bias` hold whole numbers.
  Int8Conv(Index inputs, Index outputs, Window2d window, const float* weight, const float* bias,
           const float* weight_scale, Rounding input, Rounding output);

  Index panel_lines() const { return window.kernel * window.kernel * planes / kQuad; }
  // Of the rounded and padded copy of one image of its input.
  Index scratch_bytes(Index side) const { return (side + 2 * window.padding) * (side + 2 * window.padding) * planes; }

  Window2d window{};
  Index planes = 0;  // The inputs, rounded up to whole quads.
  float gain = 1;    // 1 / input.scale
  int zero_point = 0;
  float output_scale = 1, least_output = 0, most_output = 0;  // The last two are in steps of the first.
  std::vector<Line> lines;
  // For each output, rounded up to whole panels.
  std::vector<std::uint32_t> biases, weight_sums;
  std::vector<float> scales;  // From a sum to steps of output_scale.
};

// `scratch` has conv.scratch_bytes() for each image.
using Int8Kernel = void (*)(const Int8Conv& conv, const Map& in, const Map& out, Index images, bool relu,
                            std::uint8_t* scratch);

// Each is null if this processor, or this compiler, lacks its instructions.
Int8Kernel int8_portable();
Int8Kernel int8_avx2();
Int8Kernel int8_avx_vnni();
Int8Kernel int8_avx512_vnni();
Int8Kernel int8_arm_dot();

}  // namespace fixcore
