// Whether an image is like those that a model was trained on, by its size and by statistics of its pixels.
#pragma once

#include "camera.h"
#include "network.h"
#include "plan.h"
#include "source.h"

namespace fixcore {

struct Verdict {
  Size size{};  // Of the image.
  bool odd_size = false, odd_light = false, blank = false;
  Index failed_test = -1;  // The camera's test that the image fails by most, if any.
  double brightness = 0;

  bool is_familiar() const { return !odd_size && !odd_light && !blank && failed_test < 0; }
};

// A model with camera tests judges by those, and any other by the brightness and the spread of a grid of pixels.
// They need no weights, so Python's other backends use them too.
class Checks {
 public:
  explicit Checks(const Plan& plan);

  bool has_camera_tests() const { return !limits_.empty(); }
  // Whether an overview can measure the thumbnail as it makes it, which saves reading the image twice.
  bool shares_thumbnail(const Config& config) const { return has_camera_tests() && config.has_overview(); }
  bool is_lit(double brightness) const { return !(brightness < dark_ || brightness > light_); }
  // Whether a photo that is scaled up had pixels enough for the detail that the model looks at.
  bool has_detail(Size original, Size scaled) const;

  // Of an image in memory.
  Verdict judge(const Images& images, Index image) const;
  // Of an image of this size, by what was measured of it.
  Verdict judge_grid(Size size, double brightness, bool blank) const;
  Verdict judge_camera(Size size, const CameraStatistics& statistics) const;
  // The same by what an overview takes of it, when that comes pooled.
  Verdict judge_pooled(Size size, Images pooled) const;
  // Of an image that is read in parts. If it has no sample to give, its size alone counts.
  Verdict judge_source(const Source& source) const;

  // Of a familiar image: the least and the most of its longer side, and then of its brightness.
  std::array<double, 4> ranges() const { return {shortest_, longest_, dark_, light_}; }

  float flat;  // A blank image varies by no more than this.
  CameraSettings camera;

 private:
  bool is_usual_size(Size size) const;
  Verdict judge_sample(Size size, const Images& sample, Index image = 0) const;

  Index block_;                 // Of the thumbnail that the camera's tests judge.
  double shortest_, longest_;   // Of an image's longer side.
  double dark_, light_;         // Brightnesses.
  double most_enlargement_;     // A factor.
  std::vector<float> weights_;  // (tests, statistics)
  std::vector<float> limits_;   // (tests)
};

}  // namespace fixcore
