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

// How a model's probabilities are read.
struct Labels {
  Index classes;
  bool multilabel;
  Index background;  // A class, or kNoBackground.

  // The classes that the answer names, likeliest first and without the background.
  std::vector<Index> subjects(const float* probs) const {
    if (multilabel) return present_classes(probs, classes, background);
    const Index best = best_class(probs, classes, false, background);
    return best == background ? std::vector<Index>{} : std::vector<Index>{best};
  }

  bool agree(const float* probs, const float* others) const {
    const std::vector<Index> ours = subjects(probs), theirs = subjects(others);
    return std::is_permutation(ours.begin(), ours.end(), theirs.begin(), theirs.end());
  }
};

}  // namespace fixcore
