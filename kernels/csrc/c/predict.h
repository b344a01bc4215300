// What a prediction's handle holds, and a frame's way there.
#pragma once

#include "../core/engine.h"
#include "../core/findings.h"
#include "frame.h"

namespace fixcore {

// As in fixcore/results.py.
struct Prediction {
  // With room for an episode of so many steps.
  Prediction(const Config& config, Index steps);

  Path path(const Model& model, const Frame& frame) const;
  void check_beliefs() const;
  // These fill in the answer: that of a video's frames together, or of this episode alone.
  void decide(const Model& model, const float* final_probs, const std::vector<Finding>& found);
  void decide_alone(const Model& model, const Frame& frame);

  std::vector<float> beliefs;     // (fixations, classes)
  std::vector<float> detections;  // (fixations, classes + 4), or none
  std::vector<Point> fixations;   // In the caller's pixels.
  StopReason stop_reason = StopReason::budget;
  bool familiar = true;

  std::vector<float> probs;
  Index index = 0;
  std::string label;  // A copy, so that it may outlive the model.
  std::vector<std::int32_t> labels;
  std::vector<fixcore_finding> findings;
};

// A caller's point, or NaN for NULL.
Point checked(const fixcore_point* point);
StopRule rule_for(const Model& model, const fixcore_options& options);

// The episode, which is still to be decided. `start` is in the caller's pixels, and `follows` is as in a Request.
Prediction play(const Model& model, const Frame& frame, Point start, const StopRule& rule, bool follows);
Prediction predict(const Model& model, const fixcore_image* image, const fixcore_options& options);

}  // namespace fixcore
