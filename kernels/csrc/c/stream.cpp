#include "stream.h"

namespace fixcore {

Stream::Stream(std::shared_ptr<const Model> model, const fixcore_options& options)
    : model_(std::move(model)), rule_(rule_for(*model_, options)), may_scale_(!options.no_resize),
      wanted_(checked(options.start)) {
  if (model_->is_for_photos) tracker_.emplace(model_->labels);
}

Prediction Stream::step(const fixcore_image* image) {
  Prediction prediction = tracker_ ? track(image) : fixate(image);
  wanted_ = kNowhere;
  return prediction;
}

Prediction Stream::track(const fixcore_image* image) {
  const Frame frame(*model_, image, may_scale_);
  const Point followed = tracker_->begin(frame.original());
  const bool is_steered = !std::isnan(wanted_.x) || !std::isnan(wanted_.y);
  const bool follows =
      !is_steered && !std::isnan(followed.x) && model_->network.config.has_overview() && rule_.may_follow();
  const Point start = is_steered ? filled(wanted_, own_) : follows ? followed : kNowhere;
  Prediction prediction = play(*model_, frame, start, follows ? rule_.following() : rule_, follows);
  tracker_->finish(prediction.path(*model_, frame));
  own_ = tracker_->followed();
  prediction.decide(*model_, tracker_->probs().data(), tracker_->findings());
  return prediction;
}

Prediction Stream::fixate(const fixcore_image* image) {
  const Network& network = model_->network;
  if (stepper_ && stepper_->is_full()) {
    throw Failure(FIXCORE_STREAM_FULL, "this stream's cache is full after " +
                                           std::to_string(network.config.cache_length) + " frames: begin another");
  }
  const Frame frame(*model_, image, false);
  std::unique_ptr<Stepper> begun;  // It is kept only if the frame is not refused.
  if (!stepper_) begun = std::make_unique<Stepper>(network, available_ops().front(), rule_, frame.source());
  Stepper& stepper = begun ? *begun : *stepper_;
  const Point center = filled(wanted_, stepper.center());
  frame.check_glimpse(center);

  Prediction prediction(network.config, 1);
  const Stepper::Result result =
      stepper.step(frame.source(), center, prediction.beliefs.data(), prediction.detections.data());
  own_ = stepper.center();
  if (begun) stepper_ = std::move(begun);

  prediction.fixations[0] = center;
  prediction.stop_reason = result.reason;
  prediction.familiar = result.familiar && frame.is_familiar();
  prediction.check_beliefs();
  prediction.decide_alone(*model_, frame);
  return prediction;
}

fixcore_point Stream::gaze() const {
  const Point gaze = filled(wanted_, own_);
  return {gaze.x, gaze.y};
}

void Stream::set_gaze(fixcore_point gaze) { wanted_ = filled(checked(&gaze), wanted_); }

}  // namespace fixcore
