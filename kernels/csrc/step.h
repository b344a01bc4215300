// One fixation: encode the glimpse, advance the core, read the heads, decide to stop, and choose the next centre.
// fixcore/nn/step.py defines it. Whole episodes and episodes that the host steps both run on this.
#pragma once

#include <array>

#include "buffer.h"
#include "policy.h"

namespace fixcore {

enum class StopReason : std::int64_t { confident, policy, budget };  // As in fixcore.config.STOP_REASONS.

// As in fixcore/stopping.py.
struct StopRule {
  Index budget;                   // A stream has 0.
  std::vector<float> thresholds;  // By step, where the last holds from then on. No confidence reaches infinity.
  bool learned;

  bool is_last(Index step) const { return step + 1 == budget; }
  bool asks_head(Index step) const { return learned && !is_last(step); }
  // `budget` also stands for a step that ends nothing.
  StopReason reason(Index step, float confidence, float stop_odds) const {
    if (confidence >= thresholds[std::min<std::size_t>(step, thresholds.size() - 1)]) return StopReason::confident;
    return asks_head(step) && stop_odds > 0 ? StopReason::policy : StopReason::budget;
  }
};

struct Episode {
  Index image;  // Its place in the caller's batch.
  Point center, extent;
  bool familiar;
  float* state;  // (layers, steps, 2, width) keys and values, or (2, width) outputs and cells
  std::unique_ptr<Policy> policy;
};

// Episodes that advance together, and so share each pass over the weights. Activations have a row for each, with
// no gaps. A step is see() for each, think(), believe() for each, and move(). It belongs to one thread.
class Group {
 public:
  static constexpr Index kLargest = 24;

  // Takes all the memory that `capacity` episodes of up to `steps` need.
  Group(const Network& network, const Ops& ops, const StopRule& rule, Index capacity, Index steps);

  Index size() const { return size_; }
  Index step() const { return step_; }
  Episode& operator[](Index row) { return episodes_[row]; }

  // Begins an episode. Where `start` is NaN, the policy chooses. An empty group is at step 0 again.
  void add(const Scene& scene, Point start);
  // Takes a (scales, channels, size, size) glimpse from 0 to 1, in the image's own colours.
  void see(Index row, const float* glimpse, Index channels);
  void think();
  // Writes the (classes) belief.
  StopReason believe(Index row, float* belief);
  // Drops the episodes that have `ended`, moves the others, and begins the next step.
  void move(const std::array<bool, kLargest>& ended = {});

 private:
  // A square map for each episode, inside the zeros that the convolution which reads it pads it with.
  struct Map {
    Index side, planes, padding;
    float* data;

    Index line() const { return (side + 2 * padding) * planes; }
    Index floats() const { return (side + 2 * padding) * line(); }
    Maps<const float> padded() const { return {data, floats(), line()}; }
    Maps<float> inside() const { return {data + padding * (line() + planes), floats(), line()}; }
  };

  void encode();
  void decode();
  void recur();
  void judge_familiarity();
  void apply(const Mlp& mlp, float* y, Then then);

  const Network& net_;
  const Config& c_;
  const Ops& ops_;
  const StopRule& rule_;
  const Index steps_;

  std::array<Episode, kLargest> episodes_;
  std::array<float, kLargest> stop_odds_{};
  Index size_ = 0, step_ = 0;

  std::unique_ptr<float[]> memory_;
  std::vector<Map> maps_;  // The input of each of the encoder's layers.
  float* wide_;            // (rows, ...): queries with keys and values, gates, or a hidden layer
  float* x_;               // (rows, width): the residual stream
  float* h_;               // (rows, width): the input of the next layer
  float* head_;            // (rows, classes) or (rows, 3)
  float* scores_;          // (heads, steps) or (classes)
  float* states_;          // (capacity, state size)
};

}  // namespace fixcore
