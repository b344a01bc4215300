// The overview. fixcore/nn/overview.py defines it.
#pragma once

#include <vector>

#include "network.h"

namespace fixcore {

// For each cell of the map, where to look and how much.
class Places {
 public:
  Places() = default;
  Places(const Network& network, const Ops& ops, const Images& images, Index image);

  // The point with the highest score, or the first of equals.
  Point best() const;
  // Lowers the score of every place whose point is less than `reach` from `center` on both axes.
  void visit(Point center, float reach, float cost);

 private:
  Point point(Index row, Index column) const;

  std::vector<float> cells_;  // (rows, columns, 3): the shifts before their tanh, then the score
  Index rows_ = 0, columns_ = 0;
  float cell_side_ = 1, origin_ = 0;
  Point extent_{};
};

}  // namespace fixcore
