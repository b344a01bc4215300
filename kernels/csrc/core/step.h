// One fixation: encode the glimpse, advance the core, read the heads, decide to stop, and choose the next centre.
// fixcore/nn/step.py defines it. Whole episodes and episodes that the host steps both run on this.
#pragma once

#include <array>

#include "buffer.h"
#include "policy.h"

namespace fixcore {

enum class StopReason : std::int64_t { confident, policy, budget };  // As in fixcore.config.STOP_REASONS.

// fixcore/stopping.py describes it.
struct StopRule {
  Index budget;                   // A stream has 0.
  std::vector<float> thresholds;  // By step, where the last holds from then on. No confidence reaches infinity.
  bool learned;

  bool is_last(Index step) const { return step + 1 == budget; }
  bool asks_head(Index step) const { return learned && !is_last(step); }
  float threshold(Index step) const { return thresholds[std::min<std::size_t>(step, thresholds.size() - 1)]; }
  bool may_stop(Index step) const { return learned || threshold(step) <= 1; }
  // `budget` also stands for a step that ends nothing.
  StopReason reason(Index step, float confidence, float stop_odds) const {
    if (confidence >= threshold(step)) return StopReason::confident;
    return asks_head(step) && stop_odds > 0 ? StopReason::policy : StopReason::budget;
  }

  bool may_follow() const { return budget > 2; }
  StopRule following() const {
    constexpr float never = std::numeric_limits<float>::infinity();
    constexpr Index most = 4;
    const bool stops_early = learned || *std::min_element(thresholds.begin(), thresholds.end()) <= 1;
    StopRule rule{stops_early ? std::min(budget, most) : budget, {never, never}, learned};
    for (Index step = 2; step < rule.budget; ++step) rule.thresholds.push_back(threshold(step - 1));
    return rule;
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

  // Takes all the memory that `capacity` episodes of up to `steps` need, or one that looks as far ahead.
  Group(const Network& network, const Ops& ops, const StopRule& rule, Index capacity, Index steps);

  Index size() const { return size_; }
  Index step() const { return step_; }
  Episode& operator[](Index row) { return episodes_[row]; }

  // Begins an episode. Where `start` is NaN, the policy chooses, and if it `follows`, the policy chooses near it.
  // An empty group is at step 0 again.
  void add(Index image, const Scene& scene, Point start, bool follows);
  // For a lone episode with an overview, whose fixations do not depend on what it sees. It gives the centres of the
  // next `count`, so that see() can take a glimpse of each and the next think() can encode them all.
  const Point* look_ahead(Index count);
  // Whether this step's glimpse was among those.
  bool has_seen() const { return step_ > ahead_from_ && step_ < ahead_until_; }
  // Takes a (scales, channels, size, size) glimpse from 0 to 1, in the image's own colours.
  void see(Index row, const float* glimpse, Index channels);
  void think();
  // Writes the (classes) belief.
  StopReason believe(Index row, float* belief);
  // Writes the config's detection_size() floats.
  void detect(Index row, float* detection) const;
  // Drops the episodes that have `ended`, moves the others, and begins the next step.
  void move(const std::array<bool, kLargest>& ended = {});

 private:
  Point after(Episode& episode, Point center, const float* move) const;
  void embed(Index count, float* out, Index step, Then then);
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
  const Index maps_each_;  // The images that a glimpse is to the encoder's graph.

  std::array<Episode, kLargest> episodes_;
  std::array<float, kLargest> stop_odds_{};
  Index size_ = 0, step_ = 0;
  std::array<Point, kLargest> ahead_;  // The centres of the steps [ahead_from_, ahead_until_).
  Index ahead_from_ = 0, ahead_until_ = 0;

  std::unique_ptr<float[]> memory_;
  Graph::Memory maps_;
  float* tokens_;          // (rows, width): those of the steps ahead, before their norm
  float* wide_;            // (rows, ...): queries with keys and values, gates, or a hidden layer
  float* x_;               // (rows, width): the residual stream
  float* h_;               // (rows, width): the input of the next layer
  float* head_;            // (rows, classes) or (rows, 3)
  float* detections_;      // (rows, classes + 4), or none
  float* scores_;          // (heads, steps) or (classes)
  float* states_;          // (capacity, state size)
};

}  // namespace fixcore
