// The crop and the overview's pooling, for pixels in host memory. kernels/__init__.py and pooling.py define them.
#pragma once

#include "ops.h"

namespace fixcore {

struct Retina {
  Index size, scales, pool;
  bool edge;  // Whether the padding mode is "edge", rather than "zeros".

  Index floats(Index channels) const { return scales * channels * size * size; }
};

void crop(const Ops& ops, const Images& images, const Retina& retina, const Glimpses& glimpses);

// Writes one row of the means of an image's blocks. With `edge`, a block that is cut is the mean of its own pixels.
void pool_row(const Ops& ops, const Images& images, Index image, Index block, bool edge, Index row, const Canvas& out);

}  // namespace fixcore
