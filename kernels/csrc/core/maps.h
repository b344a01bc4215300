// A graph's square maps, and the kernels that treat each of their channels alone.
#pragma once

#include <limits>

#include "conv.h"

namespace fixcore {

enum class Activation { none, relu, relu6, hardswish };

// (images, side, side, planes) floats. Each image lies inside the zeros that the convolutions which read it pad with.
struct Map {
  Index side, planes, padding = 0;
  float* data = nullptr;

  Index line() const { return (side + 2 * padding) * planes; }
  Index floats() const { return (side + 2 * padding) * line(); }  // Of one image.
  // A negative row or column is in the padding.
  float* at(Index image, Index row, Index column) const {
    return data + image * floats() + (row + padding) * line() + (column + padding) * planes;
  }
};

struct Window2d {
  Index kernel, stride, padding;
};

// A convolution with a kernel for each channel.
struct Depthwise {
  Window2d window{};
  std::vector<float> weight;  // (kernel, kernel, channels)
  std::vector<float> bias;
};

INLINE void depthwise(const Depthwise& conv, const Map& in, const Map& out, Index images) {
  const auto [kernel, stride, padding] = conv.window;
  const Index planes = in.planes;
  for (Index image = 0; image < images; ++image) {
    for (Index row = 0; row < out.side; ++row) {
      for (Index column = 0; column < out.side; ++column) {
        float* __restrict y = out.at(image, row, column);
        const float* weight = conv.weight.data();
        std::copy_n(conv.bias.data(), planes, y);
        for (Index i = 0; i < kernel; ++i) {
          const float* x = in.at(image, row * stride - padding + i, column * stride - padding);
          for (Index j = 0; j < kernel; ++j, x += planes, weight += planes) {
            for (Index c = 0; c < planes; ++c) y[c] += x[c] * weight[c];
          }
        }
      }
    }
  }
}

// Its padding counts for nothing.
INLINE void max_pool(const Window2d& window, const Map& in, const Map& out, Index images) {
  const auto [kernel, stride, padding] = window;
  const Index planes = in.planes, whole = planes / kWidest * kWidest;
  for (Index image = 0; image < images; ++image) {
    for (Index row = 0; row < out.side; ++row) {
      const Index top = std::max<Index>(row * stride - padding, 0);
      const Index rows = std::min(row * stride - padding + kernel, in.side) - top;
      for (Index column = 0; column < out.side; ++column) {
        const Index left = std::max<Index>(column * stride - padding, 0);
        const Index columns = std::min(column * stride - padding + kernel, in.side) - left;
        const float* corner = in.at(image, top, left);
        float* y = out.at(image, row, column);
        // A fixed count of channels keeps their maxima in registers.
        const auto pool = [&](Index first, auto count) INLINED {
          float best[count];
          for (Index c = 0; c < count; ++c) best[c] = corner[first + c];
          for (Index i = 0; i < rows; ++i) {
            for (Index j = 0; j < columns; j = opaque(j + 1)) {
              const float* x = corner + i * in.line() + j * planes + first;
#pragma omp simd
              for (Index c = 0; c < count; ++c) best[c] = x[c] > best[c] ? x[c] : best[c];
            }
          }
          for (Index c = 0; c < count; ++c) y[first + c] = best[c];
        };
        for (Index c = 0; c < whole; c += kWidest) pool(c, std::integral_constant<Index, kWidest>());
        for (Index c = whole; c < planes; ++c) pool(c, std::integral_constant<Index, 1>());
      }
    }
  }
}

INLINE void mean(const Map& in, const Map& out, Index images) {
  const float share = 1 / static_cast<float>(in.side * in.side);
  for (Index image = 0; image < images; ++image) {
    float* __restrict y = out.at(image, 0, 0);
    std::fill_n(y, in.planes, 0.0f);
    for (Index row = 0; row < in.side; ++row) {
      for (Index column = 0; column < in.side; ++column) {
        const float* x = in.at(image, row, column);
        for (Index c = 0; c < in.planes; ++c) y[c] += x[c];
      }
    }
    for (Index c = 0; c < in.planes; ++c) y[c] *= share;
  }
}

// In place: adds the residual, if there is one, and applies the activation.
INLINE void finish(const Map& map, const Map* residual, Activation activation, Index images) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const float least = activation == Activation::none ? -kInfinity : 0;
  const float most = activation == Activation::relu6 ? 6 : kInfinity;
  const Index count = map.side * map.planes;
  for (Index image = 0; image < images; ++image) {
    for (Index row = 0; row < map.side; ++row) {
      float* __restrict y = map.at(image, row, 0);
      if (residual) {
        const float* x = residual->at(image, row, 0);
        for (Index i = 0; i < count; ++i) y[i] += x[i];
      }
      if (activation == Activation::hardswish) {
        for (Index i = 0; i < count; ++i) y[i] *= std::min(std::max(y[i] + 3, 0.0f), 6.0f) * (1.0f / 6);
      } else {
        for (Index i = 0; i < count; ++i) y[i] = std::min(std::max(y[i], least), most);
      }
    }
  }
}

}  // namespace fixcore
