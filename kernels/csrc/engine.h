// Whole episodes: crop, encode, decode with a cache, believe, then stop or move.
#pragma once

#include <cstdint>

#include "overview.h"

namespace fixcore {

enum class StopReason : std::int64_t { confident, policy, budget };  // As in fixcore.config.STOP_REASONS.

struct Request {
  Images images;        // with 1 or 3 channels
  const Point* starts;  // (count); NaN means the network's own start
  Index fixations;      // from 1 to cache_length
  float threshold;      // NaN means the network's own thresholds, and its stop head
};

// The caller's arrays. Rows after an episode's stop are set to NaN.
struct Episodes {
  float* probs;              // (count, classes)
  Index* steps;              // (count)
  Point* fixations;          // (count, fixations)
  float* beliefs;            // (count, fixations, classes)
  StopReason* stop_reasons;  // (count)
};

// Only reads `network`, so any number of calls may share one.
void run(const Network& network, const Ops& ops, const Request& request, const Episodes& out, Index threads);

// One episode that is played a step at a time, each on an image of its own.
struct Stream {
  Index step = 0;
  Point center;              // Of the next fixation. At step 0, NaN means the network's own start.
  std::vector<float> state;  // (state_size(cache_length))
  Places places;             // From the first image.
};

// Makes one fixation on one image, and returns its centre. A transformer's stream must be short of its cache length.
Point advance(const Network& network, const Ops& ops, const Images& image, Stream& stream, float* belief);

}  // namespace fixcore
