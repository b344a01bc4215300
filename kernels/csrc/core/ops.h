// The engine's arithmetic: one source, compiled once for each instruction set.
#pragma once

#include <vector>

#include "conv.h"
#include "int8.h"
#include "maps.h"
#include "pixels.h"

namespace fixcore {

struct Norm {
  std::vector<float> weight, bias;
};

// Takes an image's colours to the model's, and standardises them.
struct Colours {
  Index channels;                   // The model's: 1 or 3.
  float from_grey[3], from_rgb[9];  // (1, channels) and (3, channels)
  float mean[3], gain[3];
};

// Matrices are row-major and dense. A row's result never depends on the other rows, to the bit.
struct Ops {
  const char* name;
  // copy.h, average.h and conv.h describe these four.
  void (*copy)(const Images& images, const Window& window, const Window& next, float* out);
  Index (*copy_small)(const Images& images, Index size, const Glimpses& glimpses, Index done);
  void (*average)(const Images& images, const Window& window, const Canvas& out);
  void (*convolve)(const Conv& conv, const Maps<const float>& in, const Maps<float>& out, const Grid& grid, Then then);
  // (channels, rows, columns) pixels from 0 to 1, to a canvas whose channels are adjacent.
  void (*standardise)(const Colours& colours, const float* pixels, Index channels, Index rows, Index columns,
                      const Canvas& out);
  // (rows, width) to (rows, width). x may be y.
  void (*layer_norm)(const Norm& norm, const float* x, Index rows, float* y);
  // Adds to y the sines of `position` times each frequency, then the cosines.
  void (*add_waves)(float position, const std::vector<float>& frequencies, float* y);
  // One (width) query against the (steps, 2, width) keys and values in `cache`.
  // `scores` is scratch: (heads, steps), rounded up to kWidest.
  void (*attend)(const float* query, const float* cache, Index steps, Index width, Index heads, float* scores,
                 float* y);
  // Takes the (4, width) gates of LSTM cells into their (2, width) outputs and cells.
  void (*lstm)(const float* gates, Index width, float* state);
  // `count` logits to probabilities, of which it returns the largest. `probs` is rounded up to kWidest.
  float (*softmax)(const float* logits, Index count, float* probs);
  // The same by a sigmoid of each. It returns the least of max(p, 1 - p).
  float (*sigmoids)(const float* logits, Index count, float* probs);
  // maps.h describes these four, and int8.h the last.
  void (*depthwise)(const Depthwise& conv, const Map& in, const Map& out, Index images);
  void (*max_pool)(const Window2d& window, const Map& in, const Map& out, Index images);
  void (*mean)(const Map& in, const Map& out, Index images);
  void (*finish)(const Map& map, const Map* residual, Activation activation, Index images);
  Int8Kernel convolve_int8;

  // (rows, inputs) to (rows, outputs).
  void linear(const Conv& layer, const float* x, Index rows, float* y, Then then) const {
    convolve(layer, {x}, {y}, {1, 1, rows}, then);
  }
};

// The instruction sets that this processor can run, fastest first.
const std::vector<Ops>& available_ops();

}  // namespace fixcore
