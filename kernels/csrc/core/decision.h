// The answer that an episode's last probabilities give. A calibration is already in them, as it shifts the biases.
#pragma once

#include <algorithm>
#include <vector>

#include "simd.h"

namespace fixcore {

constexpr float kPresent = 0.5f;  // With several labels, the probability from which a class is present.
constexpr Index kNoBackground = -1;

// With several labels: every class that is present but the background, likeliest first.
inline std::vector<Index> present_classes(const float* probs, Index classes, Index background) {
  std::vector<Index> present;
  for (Index i = 0; i < classes; ++i) {
    if (i != background && probs[i] >= kPresent) present.push_back(i);
  }
  std::stable_sort(present.begin(), present.end(), [&](Index a, Index b) { return probs[a] > probs[b]; });
  return present;
}

// The likeliest class. With several labels and a background, it is that unless another is present.
inline Index best_class(const float* probs, Index classes, bool multilabel, Index background) {
  if (!multilabel || background == kNoBackground) return std::max_element(probs, probs + classes) - probs;
  const std::vector<Index> present = present_classes(probs, classes, background);
  return present.empty() ? background : present.front();
}

}  // namespace fixcore
