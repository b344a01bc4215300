#include "placement.h"

#include <optional>

namespace fixcore {
namespace {

constexpr double kSameShape = 1.02;  // The factor within which two ratios of width to height are one shape.
constexpr double kSameSize = 1.05;   // The factor within which a photo is not worth scaling.

double ratio(Index over, Index under) { return static_cast<double>(over) / static_cast<double>(under); }
Index times(Index side, double scale) { return std::llrint(static_cast<double>(side) * scale); }

// The largest scale at which `size` fits inside `frame`.
double fitting_scale(Size size, Size frame) {
  return std::min(ratio(frame.width, size.width), ratio(frame.height, size.height));
}

// The nearest size in the range that has this shape, if there is one.
std::optional<Size> of_same_shape(Size size, const SizeRange& range) {
  const auto [least, most] = range;
  const double lowest = std::max(ratio(least.width, size.width), ratio(least.height, size.height));
  const double highest = fitting_scale(size, most);
  const double rounding = ratio(1, std::min(size.width, size.height));
  if (lowest > highest * std::min(kSameShape + rounding, kSameShape * kSameShape)) return std::nullopt;
  const double scale = std::min(std::max(lowest, 1.0), highest);
  return Size{std::min(std::max(times(size.width, scale), least.width), most.width),
              std::min(std::max(times(size.height, scale), least.height), most.height)};
}

// The size with its shape kept, at which no side is over the range, and at least one reaches it.
Size inside(Size size, const SizeRange& range) {
  const double scale = std::min(fitting_scale(size, range.most), std::max(1.0, fitting_scale(size, range.least)));
  return {std::max<Index>(times(size.width, scale), 1), std::max<Index>(times(size.height, scale), 1)};
}

}  // namespace

Placement place(Size size, const SizeRange& trained, bool for_photos, bool forced) {
  if (const auto scaled = for_photos ? of_same_shape(size, trained) : std::nullopt) {
    const double change = ratio(scaled->longer_side(), size.longer_side());
    if (forced || change < 1 / kSameSize || change > kSameSize) return {*scaled, *scaled};
  } else if (forced) {
    const Size fitted = inside(size, trained);
    if (for_photos) return {fitted, fitted};  // Black is where a digit is not, but in a photo it would be an object.
    return {fitted, {std::max(fitted.width, trained.least.width), std::max(fitted.height, trained.least.height)}};
  }
  return {size, size};
}

}  // namespace fixcore
