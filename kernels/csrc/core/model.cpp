#include "model.h"

namespace fixcore {

Model::Model(const Plan& plan) : network(plan), checks(plan) {
  const Config& config = network.config;
  rule = {plan.integer("fixations", 1, config.cache_length), plan.floats("thresholds"),
          static_cast<bool>(network.stop_head.out)};
  Plan::expect(!rule.thresholds.empty(), "thresholds");
  classes = plan.strings("class_names", config.classes);
  labels = {config.classes, config.multilabel, plan.integer("background", kNoBackground, config.classes - 1)};
  is_for_photos = plan.integer("for_photos", 0, 1);
  if (plan.has("photo_sizes")) {
    const std::vector<Index> sides = plan.integers("photo_sizes", 1, kLongestSide, 4);
    Plan::expect(sides[0] <= sides[2] && sides[1] <= sides[3], "photo_sizes");
    photo_sizes = {{sides[0], sides[1]}, {sides[2], sides[3]}};
  }

  overview_density = 0;
  auto side = static_cast<double>(config.overview_pool);  // The pixels from one cell of a map to the next.
  for (const Conv& conv : network.overview) {
    overview_density = std::max(overview_density, static_cast<double>(conv.inputs) / (side * side));
    side *= static_cast<double>(conv.stride);
    overview_density = std::max(overview_density, static_cast<double>(conv.outputs) / (side * side));
  }
}

}  // namespace fixcore
