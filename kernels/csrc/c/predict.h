// What the C interface's handles hold: a prediction, and a stream of them.
#pragma once

#include "../core/engine.h"
#include "frame.h"

namespace fixcore {

// As in fixcore/results.py.
struct Prediction {
  std::vector<float> beliefs;  // (fixations, classes)
  std::vector<fixcore_point> fixations;
  std::vector<std::int32_t> labels;
  std::string label;  // A copy, so that it may outlive the model.
  Index index, classes;
  StopReason stop_reason;
  bool familiar;

  const float* probs() const { return beliefs.data() + beliefs.size() - classes; }
};

Prediction predict(const Model& model, const fixcore_image* image, const fixcore_options& options);

// As in fixcore/stream.py.
class Stream {
 public:
  Stream(std::shared_ptr<const Model> model, const fixcore_options& options);

  Prediction step(const fixcore_image* image);
  fixcore_point gaze() const;
  void set_gaze(fixcore_point gaze);

 private:
  const std::shared_ptr<const Model> model_;
  const StopRule rule_;
  const bool may_scale_;
  std::unique_ptr<Stepper> stepper_;  // From the first frame on.
  Point wanted_;                      // The caller's gaze, in their pixels. NaN leaves it to the model.
  Point own_;                         // The model's, in the same pixels as of the last frame.
};

}  // namespace fixcore
