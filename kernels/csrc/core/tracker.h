// What a video's frames tell together. Each frame has an episode of its own, between begin() and finish().
#pragma once

#include "findings.h"
#include "source.h"

namespace fixcore {

// The answer is a running mean of the frames' probabilities, so one odd frame does not change it. A few frames in a row
// that all disagree with it are no accident, and the mean starts again from them. So it does at a cut to another scene.
class Tracker {
 public:
  explicit Tracker(Labels labels) : labels(labels) {}

  // The place to look at first, or NaN. If no finish() follows, the frame has not counted.
  Point begin(const Source& frame);
  void finish(const Path& path);

  // As of the last frame that was finished.
  const std::vector<float>& probs() const { return mean_; }
  const std::vector<Finding>& findings() const { return findings_; }
  Point followed() const { return followed_; }

  const Labels labels;

 private:
  struct Scene {
    Size size{};
    Index channels = 0;
    std::vector<float> blocks;  // (rows, columns, channels) means, less the mean of each channel
  };

  static Scene scene_of(const Source& frame);
  static bool is_cut(const Scene& before, const Scene& now);
  void add(const float* probs);

  Scene scene_, next_scene_;
  bool is_new_scene_ = true;
  std::vector<float> mean_;
  std::vector<float> dissent_;  // The mean of the last `dissenters_` frames, which all disagreed.
  Index dissenters_ = 0;
  bool was_quiet_ = false;  // Whether the last frame agreed.
  std::vector<Finding> findings_;
  Point followed_ = kNowhere;
};

}  // namespace fixcore
