#include "predict.h"

#include "../core/decision.h"

namespace fixcore {
namespace {

constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr Point kOwnChoice{kNan, kNan};
constexpr float kFarthest = 0x1p31f;  // Outside any image, and small enough for arithmetic to stay finite.

Point checked(const fixcore_point* point) {
  if (!point) return kOwnChoice;
  require(!std::isinf(point->x) && !std::isinf(point->y), "a start or a gaze must be finite");
  return {std::clamp(point->x, -kFarthest, kFarthest), std::clamp(point->y, -kFarthest, kFarthest)};
}

Point inward(Point point, Point scale) { return {point.x * scale.x, point.y * scale.y}; }
Point outward(Point point, Point scale) { return {point.x / scale.x, point.y / scale.y}; }

StopRule rule_for(const Model& model, const fixcore_options& options) {
  require(options.threshold >= 0 && options.threshold <= 1, "threshold must be a probability from 0 to 1");
  if (options.no_early_stop) return {model.rule.budget, {std::numeric_limits<float>::infinity()}, false};
  if (options.threshold > 0) return {model.rule.budget, {options.threshold}, false};
  return model.rule;
}

// Fills in the answer that the last beliefs give.
void decide(const Model& model, Prediction& prediction) {
  const Config& config = model.network.config;
  const auto is_nan = [](float value) { return std::isnan(value); };
  if (std::any_of(prediction.beliefs.begin(), prediction.beliefs.end(), is_nan)) {
    throw Failure(FIXCORE_BAD_MODEL, "the model gave NaN in place of probabilities: its weights are damaged");
  }
  prediction.classes = config.classes;
  prediction.index = best_class(prediction.probs(), config.classes, config.multilabel, model.background);
  prediction.label = model.classes[prediction.index];
  if (config.multilabel) {
    const std::vector<Index> present = present_classes(prediction.probs(), config.classes, model.background);
    prediction.labels.assign(present.begin(), present.end());
  } else {
    prediction.labels = {static_cast<std::int32_t>(prediction.index)};
  }
}

}  // namespace

Prediction predict(const Model& model, const fixcore_image* image, const fixcore_options& options) {
  const Config& config = model.network.config;
  StopRule rule = rule_for(model, options);
  if (options.max_fixations < 0 || options.max_fixations > config.cache_length) {
    throw Failure(FIXCORE_BAD_ARGUMENT, "max_fixations must be from 1 to " + std::to_string(config.cache_length) +
                                            ", or 0 for the model's own");
  }
  if (options.max_fixations) rule.budget = options.max_fixations;
  const Frame frame(model, image, !options.no_resize);
  const Source* source = &frame.source();
  const Point scale = frame.scale(), start = inward(checked(options.start), scale);

  const bool measures = model.checks.shares_thumbnail(config) && !frame.is_scaled();
  CameraStatistics statistics;
  Prediction prediction{};
  prediction.beliefs.resize(rule.budget * config.classes);
  std::vector<Point> path(rule.budget);
  Index steps;
  const Episodes out{&steps, path.data(), prediction.beliefs.data(), &prediction.stop_reason, &prediction.familiar,
                     measures ? &statistics : nullptr};
  run(model.network, available_ops().front(), {&source, 1, &start, rule, model.checks.camera}, out, 1);

  prediction.beliefs.resize(steps * config.classes);
  prediction.fixations.reserve(steps);
  for (Index step = 0; step < steps; ++step) {
    frame.check_glimpse(path[step]);
    const Point fixation = outward(path[step], scale);
    prediction.fixations.push_back({fixation.x, fixation.y});
  }
  if (prediction.familiar) {
    prediction.familiar =
        measures ? model.checks.judge_camera(source->size, statistics).is_familiar() : frame.is_familiar(true);
  }
  decide(model, prediction);
  return prediction;
}

Stream::Stream(std::shared_ptr<const Model> model, const fixcore_options& options)
    : model_(std::move(model)), rule_(rule_for(*model_, options)), may_scale_(!options.no_resize),
      wanted_(checked(options.start)), own_(kOwnChoice) {}

Prediction Stream::step(const fixcore_image* image) {
  const Network& network = model_->network;
  if (stepper_ && stepper_->is_full()) {
    throw Failure(FIXCORE_STREAM_FULL, "this stream's cache is full after " +
                                           std::to_string(network.config.cache_length) + " frames: begin another");
  }
  const Frame frame(*model_, image, may_scale_);
  const Checks& checks = model_->checks;
  const bool measures = !stepper_ && checks.shares_thumbnail(network.config) && !frame.is_scaled();
  CameraStatistics statistics;
  std::unique_ptr<Stepper> begun;  // It is kept only if the frame is not refused.
  if (!stepper_) {
    begun = std::make_unique<Stepper>(network, available_ops().front(), rule_, frame.source(),
                                      measures ? &statistics : nullptr, checks.camera);
  }
  const bool is_usual =
      measures ? checks.judge_camera(frame.source().size, statistics).is_familiar() : frame.is_familiar(!stepper_);
  Stepper& stepper = begun ? *begun : *stepper_;
  const Point scale = frame.scale(), center = filled(inward(wanted_, scale), stepper.center());
  frame.check_glimpse(center);

  Prediction prediction{};
  prediction.beliefs.resize(network.config.classes);
  const Stepper::Result result = stepper.step(frame.source(), center, prediction.beliefs.data());
  own_ = outward(stepper.center(), scale);
  wanted_ = kOwnChoice;
  if (begun) stepper_ = std::move(begun);

  const Point fixation = outward(center, scale);
  prediction.fixations = {{fixation.x, fixation.y}};
  prediction.stop_reason = result.reason;
  prediction.familiar = is_usual && result.familiar;
  decide(*model_, prediction);
  return prediction;
}

fixcore_point Stream::gaze() const {
  const Point gaze = filled(wanted_, own_);
  return {gaze.x, gaze.y};
}

void Stream::set_gaze(fixcore_point gaze) { wanted_ = filled(checked(&gaze), wanted_); }

}  // namespace fixcore
