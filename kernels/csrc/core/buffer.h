// Memory for the kernels.
#pragma once

#include <algorithm>
#include <memory>

#include "simd.h"

namespace fixcore {

inline float* next_cache_line(float* floats) {
  return floats + -reinterpret_cast<std::uintptr_t>(floats) / sizeof(float) % kWidest;
}

// The floats to set aside for a part of an allocation, so that the next starts a cache line. It has a spare line for
// the kernels that run on to the end of a vector.
constexpr Index room_for(Index floats) { return round_up(floats, kWidest) + kWidest; }

// Zeros that start a cache line, with a spare line after them for the kernels that run on to the end of a vector.
class Buffer {
 public:
  explicit Buffer(Index size = 0) : memory_(size ? new float[size + 2 * kWidest]() : nullptr), size_(size) {}

  float* data() { return next_cache_line(memory_.get()); }
  Index size() const { return size_; }

 private:
  std::unique_ptr<float[]> memory_;
  Index size_;
};

}  // namespace fixcore
