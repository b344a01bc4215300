#include "policy.h"

#include "overview.h"

namespace fixcore {
namespace {

// Starts at a fixed share of the image, and then follows the move head.
class HeadPolicy : public Policy {
 public:
  HeadPolicy(const Network& network, Point extent)
      : net_(network), first_{extent.x * network.start.x, extent.y * network.start.y} {}

  Point first() const override { return first_; }

 protected:
  const Network& net_;
  const Point first_;
};

// A direction vector and a distance.
struct Polar : HeadPolicy {
  using HeadPolicy::HeadPolicy;

  Point next(Point center, Point extent, const float* move) override {
    const Point unit = net_.config.relative_moves ? extent : Point{1, 1};
    const float dx = move[0], dy = move[1], distance = net_.max_move / (1 + std::exp(-move[2]));
    const float reach = distance / (std::sqrt(dx * dx + dy * dy) + 1e-3f);
    return {center.x + dx * reach * unit.x, center.y + dy * reach * unit.y};
  }
};

// A point, from -1 to 1 across the image.
struct Absolute : HeadPolicy {
  using HeadPolicy::HeadPolicy;

  Point next(Point, Point extent, const float* move) override {
    return {(move[0] + 1) * (extent.x / 2), (move[1] + 1) * (extent.y / 2)};
  }
};

}  // namespace

std::unique_ptr<Policy> make_policy(const Network& network, const Ops& ops, const Scene& scene) {
  switch (network.config.action) {
    case Config::Action::polar: return std::make_unique<Polar>(network, scene.extent);
    case Config::Action::xy_linear: return std::make_unique<Absolute>(network, scene.extent);
    default: return std::make_unique<Overview>(network, ops, scene);
  }
}

}  // namespace fixcore
