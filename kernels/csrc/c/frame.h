// A caller's image as the model is to get it: checked, and scaled if it is a photo of the trained shape.
#pragma once

#include "../core/model.h"
#include "../sources/array.h"
#include "failure.h"

namespace fixcore {

class Frame {
 public:
  // Throws a Failure if the image is not sound, or is too large for the model.
  Frame(const Model& model, const fixcore_image* image, bool may_scale);
  Frame(const Frame&) = delete;

  const Source& source() const { return scaled_ ? *scaled_ : static_cast<const Source&>(original_); }
  const Source& original() const { return original_; }
  bool is_scaled() const { return scaled_ != nullptr; }
  // A point of the caller's image, times this, is that point of the source.
  Point scale() const;

  // By its size and its pixels.
  bool is_familiar() const;
  // Scanning all of an image's floats would cost more than classifying them, so this checks what was seen.
  void check_glimpse(Point center) const;

 private:
  const Model& model_;
  const Images pixels_;
  const ArraySource original_;
  Picture copy_;  // The whole scaled image, for a model with no overview.
  std::unique_ptr<Source> scaled_;
};

}  // namespace fixcore
