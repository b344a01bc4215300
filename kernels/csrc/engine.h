// Whole episodes on arrays: crop and step, until each one stops.
#pragma once

#include "step.h"

namespace fixcore {

struct Request {
  Images images;        // with 1 or 3 channels
  const Point* starts;  // (count); NaN means the network's own start
  StopRule rule;        // with a budget from 1 to cache_length
  CameraSettings camera{};
};

// The caller's arrays. Rows after an episode's stop are set to NaN.
struct Episodes {
  float* probs;              // (count, classes)
  Index* steps;              // (count)
  Point* fixations;          // (count, budget)
  float* beliefs;            // (count, budget, classes)
  StopReason* stop_reasons;  // (count)
  bool* familiar;            // (count)
  CameraStatistics* camera = nullptr;  // (count), of the overview's thumbnails, if they are wanted
};

// Only reads `network`, so any number of calls may share one.
void run(const Network& network, const Ops& ops, const Request& request, const Episodes& out, Index threads);

}  // namespace fixcore
