// The overview: a location policy that ranks the cells of a map of the whole image. fixcore/nn/overview.py defines it.
#pragma once

#include <vector>

#include "policy.h"

namespace fixcore {

class Overview : public Policy {
 public:
  Overview(const Network& network, const Ops& ops, const Scene& scene);

  // The point with the highest score, or the first of equals.
  Point first() const override;
  // The same among those in the window at `point`, or else that point itself. No window is revisited from then on.
  Point near(Point point) override;
  // The best of all, once the places in the window at `center` have paid for this visit.
  Point next(Point center, Point extent, const float* move) override;
  const float* features() const override { return features_.data(); }
  // Writes (cells(), 3): row by row, each cell's point and score.
  void write_places(float* out) const;
  Index cells() const { return rows_ * columns_; }

 private:
  Point point_of(Index cell) const;
  // Calls `function` with each cell whose point is in the window at `center`, and its distance along the farther axis.
  template <typename Function>
  void for_each_near(Point center, const Function& function) const;
  // Along one axis: the point of a cell, given the tanh of its shift.
  float place(Index cell, float shift, float extent) const;
  // Along one axis: the cells [first, second) whose point may be in the window at `center`.
  std::pair<Index, Index> cells_near(float center, Index count, float extent) const;

  const float pixel_, reach_, visit_cost_, origin_;  // `pixel_` is the side of one of a glimpse's.
  const Point extent_;
  float cell_side_, revisit_cost_;
  Index rows_, columns_;
  std::vector<float> cells_;     // (rows, columns, 3): the shifts before their tanh, then the score
  std::vector<float> features_;  // The mean of each channel of each convolution, if the model judges familiarity.
};

}  // namespace fixcore
