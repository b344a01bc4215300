// All that a plan holds. Nothing changes it once it is loaded, so any number of threads may share one.
#pragma once

#include <optional>

#include "checks.h"
#include "placement.h"
#include "step.h"

namespace fixcore {

struct Model {
  // Throws std::invalid_argument unless every part of the plan fits the others.
  explicit Model(const Plan& plan);

  Network network;
  Checks checks;
  StopRule rule;  // The model's own, with its usual budget.
  std::vector<std::string> classes;
  Labels labels;
  bool is_for_photos;
  std::optional<SizeRange> photo_sizes;  // Those of its training, if it scales photos to them.
  double overview_density;               // The values in its overview's largest map, for each pixel of an image.
};

}  // namespace fixcore
