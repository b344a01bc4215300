// The one layer with weights: a convolution, computed straight from its input. A linear layer is one of kernel 1.
#pragma once

#include <algorithm>
#include <vector>

#include "simd.h"

namespace fixcore {

// Maps are (images, rows, columns, planes), so that a row of a kernel's window is one run of floats.
// Steps are in floats. The columns of a row are dense.
template <typename Float>
struct Maps {
  Float* data;
  Index image_step = 0, row_step = 0;
};

// The positions of a convolution's output.
struct Grid {
  Index images, rows, columns;
};

// What a layer does with its result.
enum class Then { store, relu, add };

// The weights are packed so that a product reads them from front to back. Outputs come in panels of one cache line.
// A panel holds its bias, then a line for each of the window's (kernel, kernel, inputs) values.
class Conv {
 public:
  Index inputs = 0, outputs = 0, kernel = 1, stride = 1, padding = 0;

  Conv() = default;
  // `weight` is (outputs, inputs, kernel, kernel).
  Conv(Index inputs, Index outputs, Index kernel, Index stride, Index padding, const float* weight, const float* bias)
      : inputs(inputs), outputs(outputs), kernel(kernel), stride(stride), padding(padding),
        lines_(round_up(outputs, kWidest) / kWidest * panel_lines()) {
    for (Index output = 0; output < outputs; ++output) {
      Line* panel = &lines_[output / kWidest * panel_lines()];
      panel[0].floats[output % kWidest] = bias[output];
      for (Index input = 0; input < inputs; ++input) {
        for (Index tap = 0; tap < kernel * kernel; ++tap) {
          panel[1 + tap * inputs + input].floats[output % kWidest] = *weight++;
        }
      }
    }
  }

  // A model may lack a layer, which then has no outputs.
  explicit operator bool() const { return outputs > 0; }
  Index out_side(Index side) const { return (side + 2 * padding - kernel) / stride + 1; }
  Index panel_lines() const { return 1 + kernel * kernel * inputs; }
  const float* packed() const { return reinterpret_cast<const float*>(lines_.data()); }

 private:
  struct alignas(kWidest * sizeof(float)) Line {
    float floats[kWidest];
  };
  std::vector<Line> lines_;
};

namespace detail {

constexpr Index kCachedWeights = 1 << 17;  // Floats: 512 KB, which is a small L2 cache.

// What a tile needs of its convolution. It is a copy, which the compiler knows that no store changes.
struct Product {
  const float* packed;
  Index outputs;              // The end of those to compute.
  Index panel;                // The floats in one.
  Index runs, run, row_step;  // A window is `runs` of `run` floats, which start `row_step` apart.
  Then then;
};

// Some positions of the grid: where each one's window starts, and where its outputs go.
template <int Rows>
struct Positions {
  const float* x[Rows];
  float* y[Rows];
};

// Walks the grid, so that a tile may span the rows of a small map and the images of a batch.
class Cursor {
 public:
  INLINE Cursor(const Conv& conv, Maps<const float> in, Maps<float> out, Grid grid)
      : in_(in), out_(out), grid_(grid), x_(in.data), y_(out.data), stride_(conv.stride),
        x_step_(conv.stride * conv.inputs), y_step_(conv.outputs), left_(grid.images * grid.rows * grid.columns) {}

  INLINE Index left() const { return left_; }

  // If too few are left, the last is repeated.
  template <int Rows>
  INLINE Positions<Rows> take() {
    Positions<Rows> at;
    if (column_ + Rows < grid_.columns) {
      UNROLL for (int r = 0; r < Rows; ++r) at.x[r] = x_ + r * x_step_, at.y[r] = y_ + r * y_step_;
      x_ += Rows * x_step_, y_ += Rows * y_step_, column_ += Rows, left_ -= Rows;
      return at;
    }
    UNROLL for (int r = 0; r < Rows; ++r) {
      at.x[r] = x_, at.y[r] = y_;
      if (--left_ > 0) advance();
    }
    return at;
  }

 private:
  INLINE void advance() {
    x_ += x_step_, y_ += y_step_;
    if (++column_ < grid_.columns) return;
    column_ = 0;
    if (++row_ == grid_.rows) row_ = 0, in_.data += in_.image_step, out_.data += out_.image_step;
    x_ = in_.data + row_ * stride_ * in_.row_step, y_ = out_.data + row_ * out_.row_step;
  }

  Maps<const float> in_;
  Maps<float> out_;
  const Grid grid_;
  const float* x_;
  float* y_;
  const Index stride_, x_step_, y_step_;
  Index left_, row_ = 0, column_ = 0;
};

// Rows by Vectors of results from output `first` on, summed in registers. Only the last vector may be cut short.
template <int Lanes, int Rows, int Vectors>
INLINE void convolve_tile(const Product& product, const Positions<Rows>& at, Index first) {
  using S = Simd<Lanes>;
  const auto [packed, outputs, panel, runs, run, row_step, then] = product;
  const float* columns[Vectors];  // Of the weights: a bias, and then a vector in every line.
  typename S::Vector sums[Rows][Vectors];
  UNROLL for (int v = 0; v < Vectors; ++v) {
    const std::size_t output = first + v * Lanes;
    columns[v] = packed + output / kWidest * panel + output % kWidest;
    UNROLL for (int r = 0; r < Rows; ++r) sums[r][v] = S::at(columns[v]).v;
  }
  for (Index start = 0, line = 0, left = runs; left > 0; --left, start += row_step) {
    Index i = start;
    const Index end = start + run;
    do {
      line += kWidest;
      if constexpr (Rows < Vectors) {  // The shorter side of the tile stays in registers.
        UNROLL for (int v = 0; v < Vectors; ++v) {
          UNROLL for (int r = 0; r < Rows; ++r) sums[r][v] += at.x[r][i] * S::at(columns[v] + line).v;
        }
      } else {
        UNROLL for (int r = 0; r < Rows; ++r) {
          UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] += at.x[r][i] * S::at(columns[v] + line).v;
        }
      }
    } while (++i != end);
  }

  const Index last = first + (Vectors - 1) * Lanes, lanes = outputs - last;
  if (then == Then::add) {
    UNROLL for (int r = 0; r < Rows; ++r) {
      UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] += S::at(at.y[r] + first + v * Lanes).v;
    }
  } else if (then == Then::relu) {
    UNROLL for (int r = 0; r < Rows; ++r) {
      UNROLL for (int v = 0; v < Vectors; ++v) S::relu(sums[r][v]);
    }
  }
  UNROLL for (int r = 0; r < Rows; ++r) {
    UNROLL for (int v = 0; v + 1 < Vectors; ++v) S::at(at.y[r] + first + v * Lanes).v = sums[r][v];
  }
  if (lanes >= Lanes) {
    UNROLL for (int r = 0; r < Rows; ++r) S::at(at.y[r] + last).v = sums[r][Vectors - 1];
  } else {
    float tails[Rows][Lanes];
    UNROLL for (int r = 0; r < Rows; ++r) S::at(tails[r]).v = sums[r][Vectors - 1];
    for (Index lane = 0; lane < lanes; lane = opaque(lane + 1)) {
      UNROLL for (int r = 0; r < Rows; ++r) at.y[r][last + lane] = tails[r][lane];
    }
  }
}

// As many tiles of this width as fit, then one narrower tile.
template <int Lanes, int Rows, int Vectors>
INLINE void convolve_positions(const Product& product, const Positions<Rows>& at, Index first) {
  for (; product.outputs - first > (Vectors - 1) * Lanes; first += Vectors * Lanes) {
    convolve_tile<Lanes, Rows, Vectors>(product, at, opaque(first));
  }
  if constexpr (Vectors > 1) convolve_positions<Lanes, Rows, Vectors - 1>(product, at, first);
}

}  // namespace detail

// `in` starts at the corner of its padding. With Then::add, up to kWidest floats after `out` are read.
// Every tile sums in the same order, so that a result does not depend on the positions beside it.
template <int Lanes>
INLINE void convolve(const Conv& conv, const Maps<const float>& in, const Maps<float>& out, const Grid& grid,
                     Then then) {
  using namespace detail;
  constexpr bool kRoomy = Simd<Lanes>::kRegisters == 32;  // A tile's sums take up to three quarters of the registers.
  Product product{conv.packed(), conv.outputs, conv.panel_lines() * kWidest, conv.kernel,
                  conv.kernel * conv.inputs, in.row_step, then};
  const bool in_threes = !kRoomy && conv.outputs == 3 * Lanes;
  // Weights that would not stay in the cache are taken a block of outputs at a time, for all the positions.
  const Index block = conv.outputs * conv.panel_lines() > kCachedWeights ? 4 * kWidest : conv.outputs;
  for (Index first = 0; first < conv.outputs; first += block) {
    product.outputs = std::min(first + block, conv.outputs);
    for (Cursor cursor(conv, in, out, grid); cursor.left() > 0;) {
      const Index left = cursor.left();
      if (left == 1) {
        convolve_positions<Lanes, 1, 8>(product, cursor.take<1>(), first);
      } else if (left <= 3) {
        convolve_positions<Lanes, 3, 4>(product, cursor.take<3>(), first);
      } else if (Lanes == kWidest && conv.outputs <= Lanes) {  // It takes 8 sums to hide a multiply-add's latency.
        convolve_positions<Lanes, 8, 1>(product, cursor.take<8>(), first);
      } else if (left == 4 || in_threes) {
        convolve_positions<Lanes, 4, kRoomy ? 4 : 3>(product, cursor.take<4>(), first);
      } else {
        convolve_positions<Lanes, 6, kRoomy ? 4 : 2>(product, cursor.take<6>(), first);
      }
    }
  }
}

}  // namespace fixcore
