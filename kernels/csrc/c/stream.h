// What a stream's handle holds. As in fixcore/stream.py.
#pragma once

#include "../core/tracker.h"
#include "predict.h"

namespace fixcore {

class Stream {
 public:
  Stream(std::shared_ptr<const Model> model, const fixcore_options& options);

  Prediction step(const fixcore_image* image);
  fixcore_point gaze() const;
  void set_gaze(fixcore_point gaze);

 private:
  Prediction fixate(const fixcore_image* image);
  Prediction track(const fixcore_image* image);

  const std::shared_ptr<const Model> model_;
  const StopRule rule_;
  const bool may_scale_;
  std::optional<Tracker> tracker_;    // For a model of photos.
  std::unique_ptr<Stepper> stepper_;  // For any other, from the first frame on.
  Point wanted_;                      // The caller's gaze, in their pixels. NaN leaves it to the model.
  Point own_ = kNowhere;              // The model's, in the same pixels as of the last frame.
};

}  // namespace fixcore
