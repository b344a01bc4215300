// A linear layer, and its product with any number of rows.
#pragma once

#include <algorithm>
#include <vector>

#include "simd.h"

namespace fixcore {

// Packed so that a product reads it from front to back. Outputs come in panels of up to kPanel.
// A panel holds its bias, then a row for each input, all padded with zeros to whole cache lines.
class Linear {
 public:
  static constexpr Index kPanel = 64;

  Linear() = default;
  Linear(Index inputs, Index outputs, const float* weight /* (outputs, inputs) */, const float* bias)
      : inputs_(inputs), outputs_(outputs), packed_(round_up(outputs, kWidest) / kWidest * (inputs + 1)) {
    for (Index output = 0; output < outputs; ++output) {
      const Index first = output / kPanel * kPanel, width = panel_width(first);
      float* column = const_cast<float*>(panel(first)) + (output - first);
      column[0] = bias[output];
      for (Index input = 0; input < inputs; ++input) column[(input + 1) * width] = weight[output * inputs + input];
    }
  }

  Index inputs() const { return inputs_; }
  Index outputs() const { return outputs_; }
  // Both take the panel's first output, a multiple of kPanel.
  Index panel_width(Index first) const { return std::min(kPanel, round_up(outputs_ - first, kWidest)); }
  const float* panel(Index first) const {
    return reinterpret_cast<const float*>(packed_.data()) + first * (inputs_ + 1);
  }

 private:
  struct alignas(kWidest * sizeof(float)) Line {
    float floats[kWidest];
  };
  Index inputs_ = 0, outputs_ = 0;
  std::vector<Line> packed_;
};

// What a linear layer does with its result.
enum class Then { store, relu, add };

namespace detail {

// Some rows of x, against the columns of one panel that are still to do.
struct Strip {
  const float* x;
  const float* weights;
  float* y;
  Index inputs, outputs, panel_width, columns;
  Then then;
};

// Finishes the first `count` lanes of a sum into y, in vectors of halving width.
template <int Lanes>
INLINE void finish(const typename Simd<Lanes>::Vector& sum, float* y, Index count, Then then) {
  using S = Simd<Lanes>;
  if (count >= Lanes) {
    // A lane less than 0 has its top bit set. GCC would not keep a comparison of the widest vectors in a vector.
    using Bits = typename VectorOf<std::int32_t, Lanes>::Type;
    const Bits bits = reinterpret_cast<Bits>(sum);
    const auto positive = reinterpret_cast<typename S::Vector>(bits & ~(bits >> 31));
    S::at(y).v = then == Then::relu ? positive : then == Then::add ? S::at(y).v + sum : sum;
  } else if constexpr (Lanes > 1) {
    const typename S::Vector copy = sum;  // Taking the sum's own address would keep it out of its register.
    const auto* halves = reinterpret_cast<const typename Simd<Lanes / 2>::Vector*>(&copy);
    const bool both = count > Lanes / 2;
    if (both) finish<Lanes / 2>(halves[0], y, Lanes / 2, then);
    finish<Lanes / 2>(halves[both], y + both * Lanes / 2, count - both * Lanes / 2, then);
  }
}

// Rows by Vectors of results, summed in registers. Moves the strip on past them.
template <int Lanes, int Rows, int Vectors>
INLINE void multiply_tile(Strip& strip) {
  using S = Simd<Lanes>;
  const float* weights = strip.weights;
  typename S::Vector sums[Rows][Vectors];
  UNROLL for (int r = 0; r < Rows; ++r) {
    UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = S::at(weights + v * Lanes).v;
  }
  for (Index k = 0; k < strip.inputs; ++k) {
    weights += strip.panel_width;
    UNROLL for (int r = 0; r < Rows; ++r) {
      const float x = strip.x[r * strip.inputs + k];
      UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] += x * S::at(weights + v * Lanes).v;
    }
  }
  UNROLL for (int r = 0; r < Rows; ++r) {
    UNROLL for (int v = 0; v < Vectors; ++v) {
      const Index count = v + 1 < Vectors ? Lanes : strip.columns - v * Lanes;
      finish<Lanes>(sums[r][v], strip.y + r * strip.outputs + v * Lanes, count, strip.then);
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

}  // namespace detail

// (rows, inputs) to (rows, outputs).
template <int Lanes>
INLINE void multiply(const Linear& layer, const float* x, Index rows, float* y, Then then) {
  constexpr int kWhole = Linear::kPanel / Lanes;  // The vectors across a panel.
  const Index inputs = layer.inputs(), outputs = layer.outputs();
  for (Index first = 0; first < outputs; first += Linear::kPanel) {
    const Index width = layer.panel_width(first), columns = std::min(width, outputs - first);
    const float* panel = layer.panel(first);
    for (Index row = 0; row < rows;) {
      detail::Strip strip{x + row * inputs, panel, y + row * outputs + first, inputs, outputs, width, columns, then};
      if (width == kWidest && rows - row >= Lanes / 2 + 4) {  // A narrow layer finds its independent sums in rows.
        detail::multiply_strip<Lanes, Lanes / 2 + 4, Lanes == 4 ? 2 : 1>(strip);
        row += Lanes / 2 + 4;
      } else if (rows - row >= 4) {  // Where there are 16 registers, 12 sums, 3 weights and an input fill them.
        detail::multiply_strip<Lanes, 4, Lanes == 16 ? kWhole : 3>(strip);
        row += 4;
      } else {  // A lone row needs many independent sums to hide the latency of a multiply-add.
        detail::multiply_strip<Lanes, 1, std::min(kWhole, 8)>(strip);
        row += 1;
      }
    }
  }
}

}  // namespace fixcore
