#include "checks.h"

#include "vectorised.h"

namespace fixcore {
namespace {

constexpr double kSizeSlack = 2.5;  // A factor.
constexpr double kBrightnessSlack = 0.25;
constexpr double kSaturated = 0.98;  // A brightness.
constexpr float kFlat = 0.05f;       // A blank frame varies by less than this many of the training's deviations.
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr Index kStatistics = CameraStatistics::kCount;

}  // namespace

Checks::Checks(const Plan& plan)
    : flat(kFlat * plan.floats("checks.least_std", 1)[0]),
      camera{plan.floats("checks.camera_gain", 1)[0], plan.integer("checks.camera_colour", 0, 1) == 1},
      block_(plan.integer("checks.camera_block", 1, kWidestBlock)), limits_(plan.floats("checks.camera_limits")) {
  weights_ = plan.floats("checks.camera_weights", static_cast<Index>(limits_.size()) * kStatistics);
  const std::vector<double> sides = plan.doubles("checks.longer_sides", 2);
  shortest_ = sides[0] / kSizeSlack;
  longest_ = sides[1] * kSizeSlack;
  const std::vector<double> seen = plan.doubles("checks.brightness", 2);
  dark_ = seen[0] - kBrightnessSlack;
  light_ = std::min(seen[1] + kBrightnessSlack, std::max(kSaturated, (seen[1] + 1) / 2));
  const auto pool = static_cast<double>(plan.integer("glimpse_pool", 1, kWidestBlock));
  most_enlargement_ = plan.integer("for_photos", 0, 1) ? kSizeSlack * pool : kInfinity;
}

bool Checks::is_usual_size(Size size) const {
  const auto side = static_cast<double>(size.longer_side());
  return shortest_ <= side && side <= longest_;
}

bool Checks::has_detail(Size original, Size scaled) const {
  return static_cast<double>(scaled.longer_side()) <= most_enlargement_ * static_cast<double>(original.longer_side());
}

Verdict Checks::judge(const Images& images, Index image) const {
  if (has_camera_tests()) return judge_camera(images.size(), measure_camera(images, image, block_, camera));
  return judge_sample(images.size(), images, image);
}

Verdict Checks::judge_sample(Size size, const Images& sample, Index image) const {
  return judge_grid(size, brightness(sample, image), is_blank(sample, image, flat));
}

Verdict Checks::judge_grid(Size size, double brightness, bool blank) const {
  return {size, !is_usual_size(size), !is_lit(brightness), blank, -1, brightness};
}

Verdict Checks::judge_camera(Size size, const CameraStatistics& statistics) const {
  Verdict verdict = judge_grid(size, static_cast<double>(statistics.brightness) / camera.gain, false);
  const auto values = bit_cast<std::array<float, kStatistics>>(statistics);
  float worst = 0;
  vectorised([&] {
    for (std::size_t test = 0; test < limits_.size(); ++test) {
      const float* weights = &weights_[test * kStatistics];
      const float excess = sum_of(kStatistics, [&](Index i) { return weights[i] * values[i]; }) - limits_[test];
      if (excess > worst) {
        worst = excess;
        verdict.failed_test = static_cast<Index>(test);
      }
    }
  });
  return verdict;
}

Verdict Checks::judge_pooled(Size size, Images pooled) const {
  if (has_camera_tests()) {  // Blocks that the edge cuts are left out.
    pooled.width = std::min(pooled.width, size.width / block_);
    pooled.height = std::min(pooled.height, size.height / block_);
    return judge_camera(size, measure_camera(pooled, 0, 1, camera));
  }
  // Zero padding may have darkened the last row and column.
  pooled.width = std::max<Index>(pooled.width - 1, 1);
  pooled.height = std::max<Index>(pooled.height - 1, 1);
  return judge_sample(size, pooled);
}

Verdict Checks::judge_source(const Source& source) const {
  const Size size = source.size;
  if (!is_usual_size(size) || !has_camera_tests()) {
    const std::optional<Picture> sample = source.sample();
    return sample ? judge_sample(size, sample->images) : Verdict{size, !is_usual_size(size)};
  }
  return judge_pooled(size, source.region(source.whole(), block_).images);
}

}  // namespace fixcore
