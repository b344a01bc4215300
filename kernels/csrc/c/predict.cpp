#include "predict.h"

namespace fixcore {
namespace {

constexpr float kFarthest = 0x1p31f;  // Outside any image, and small enough for arithmetic to stay finite.

Point inward(Point point, Point scale) { return {point.x * scale.x, point.y * scale.y}; }
Point outward(Point point, Point scale) { return {point.x / scale.x, point.y / scale.y}; }

}  // namespace

Prediction::Prediction(const Config& config, Index steps)
    : beliefs(steps * config.classes), detections(steps * config.detection_size()), fixations(steps) {}

Path Prediction::path(const Model& model, const Frame& frame) const {
  const Retina& retina = model.network.config.retina;
  const auto window = static_cast<float>(retina.size * retina.pool);
  return {static_cast<Index>(fixations.size()), fixations.data(), beliefs.data(),
          detections.empty() ? nullptr : detections.data(), frame.original().extent(),
          outward({window, window}, frame.scale())};
}

void Prediction::check_beliefs() const {
  if (std::any_of(beliefs.begin(), beliefs.end(), [](float value) { return std::isnan(value); })) {
    throw Failure(FIXCORE_BAD_MODEL, "the model gave NaN in place of probabilities: its weights are damaged");
  }
}

void Prediction::decide(const Model& model, const float* final_probs, const std::vector<Finding>& found) {
  const auto [classes, multilabel, background] = model.labels;
  probs.assign(final_probs, final_probs + classes);
  index = best_class(final_probs, classes, multilabel, background);
  label = model.classes[index];
  const std::vector<Index> named = multilabel ? present_classes(final_probs, classes, background) : std::vector{index};
  labels.assign(named.begin(), named.end());
  for (const auto& [own, score, point, low, high] : found) {
    findings.push_back({static_cast<std::int32_t>(own), score, point.x, point.y, {low.x, low.y, high.x, high.y}});
  }
}

void Prediction::decide_alone(const Model& model, const Frame& frame) {
  const float* last = beliefs.data() + beliefs.size() - model.labels.classes;
  decide(model, last, findings_of(path(model, frame), model.labels, last));
}

Point checked(const fixcore_point* point) {
  if (!point) return kNowhere;
  require(!std::isinf(point->x) && !std::isinf(point->y), "a start or a gaze must be finite");
  return {std::clamp(point->x, -kFarthest, kFarthest), std::clamp(point->y, -kFarthest, kFarthest)};
}

StopRule rule_for(const Model& model, const fixcore_options& options) {
  require(options.threshold >= 0 && options.threshold <= 1, "threshold must be a probability from 0 to 1");
  if (options.no_early_stop) return {model.rule.budget, {std::numeric_limits<float>::infinity()}, false};
  if (options.threshold > 0) return {model.rule.budget, {options.threshold}, false};
  return model.rule;
}

Prediction play(const Model& model, const Frame& frame, Point start, const StopRule& rule, bool follows) {
  const Config& config = model.network.config;
  const Source* source = &frame.source();
  const Point scale = frame.scale(), first = inward(start, scale);
  const bool measures = model.checks.shares_thumbnail(config) && !frame.is_scaled();
  CameraStatistics statistics;
  Prediction prediction(config, rule.budget);
  Index steps;
  const Episodes out{&steps, prediction.fixations.data(), prediction.beliefs.data(), &prediction.stop_reason,
                     &prediction.familiar, prediction.detections.data(), measures ? &statistics : nullptr};
  run(model.network, available_ops().front(), {&source, 1, &first, rule, model.checks.camera, follows}, out, 1);

  prediction.beliefs.resize(steps * config.classes);
  prediction.detections.resize(steps * config.detection_size());
  prediction.fixations.resize(steps);
  for (Point& fixation : prediction.fixations) {
    frame.check_glimpse(fixation);
    fixation = outward(fixation, scale);
  }
  if (prediction.familiar) {
    prediction.familiar =
        measures ? model.checks.judge_camera(source->size, statistics).is_familiar() : frame.is_familiar();
  }
  prediction.check_beliefs();
  return prediction;
}

Prediction predict(const Model& model, const fixcore_image* image, const fixcore_options& options) {
  const Config& config = model.network.config;
  StopRule rule = rule_for(model, options);
  if (options.max_fixations < 0 || options.max_fixations > config.cache_length) {
    throw Failure(FIXCORE_BAD_ARGUMENT, "max_fixations must be from 1 to " + std::to_string(config.cache_length) +
                                            ", or 0 for the model's own");
  }
  if (options.max_fixations) rule.budget = options.max_fixations;
  const Frame frame(model, image, !options.no_resize);
  Prediction prediction = play(model, frame, checked(options.start), rule, false);
  prediction.decide_alone(model, frame);
  return prediction;
}

}  // namespace fixcore
