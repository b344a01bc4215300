// Where to look. fixcore/nn/policies.py defines the policies.
#pragma once

#include <memory>

#include "camera.h"
#include "network.h"
#include "source.h"

namespace fixcore {

// What an episode begins from.
struct Scene {
  Point extent;  // The width and the height.
  const Thumbnail* thumbnail = nullptr;  // For an overview.
  CameraMeter* meter = nullptr;  // It is shown each row of the means, which saves a second pass over the image.
};

// The location policy of one episode.
class Policy {
 public:
  virtual ~Policy() = default;

  // The model's own first centre.
  virtual Point first() const = 0;
  // The first centre in a video, where the last frame had a finding at this point.
  virtual Point near(Point) { return first(); }
  // The centre after `center`, before any clamping. `move` is the output of the move head, if the model has one.
  virtual Point next(Point center, Point extent, const float* move) = 0;
  // What it has learned of the whole image, to judge familiarity by, or null.
  virtual const float* features() const { return nullptr; }
};

std::unique_ptr<Policy> make_policy(const Network& network, const Ops& ops, const Scene& scene);

}  // namespace fixcore
