// The engine's arithmetic: one source, compiled once for each instruction set.
#pragma once

#include <vector>

#include "crop.h"
#include "linear.h"

namespace fixcore {

struct Norm {
  std::vector<float> weight, bias;
};

// Matrices are row-major and dense. A row's result never depends on the other rows, to the bit.
struct Ops {
  const char* name;
  // The glimpses of `count` images from `first` on, at (count, each) centres. `out` needs kWidest floats to spare.
  void (*crop)(const Images& images, Index first, Index count, const Point* centers, Index each, Retina retina,
               float* out);
  // The (rows, columns, channels) means of one image's blocks, of a side up to 256.
  void (*pool)(const Images& images, Index image, Index block, float* out);
  // (rows, inputs) to (rows, outputs).
  void (*linear)(const Linear& layer, const float* x, Index rows, float* y, Then then);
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
};

// The instruction sets that this processor can run, fastest first.
const std::vector<Ops>& available_ops();

}  // namespace fixcore
