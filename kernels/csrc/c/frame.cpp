#include "frame.h"

#include "../sources/scaled.h"

namespace fixcore {
namespace {

// The limits of docs/images.md.
constexpr Index kMostPixels = 1 << 30, kMostScaledPixels = 1 << 28, kLargestOverviewMap = 1 << 30;
constexpr float kFloatSlack = 1e-3f;  // For rounding in the caller's arithmetic.
constexpr Index kFloatGrid = 16;      // The side of the grid of floats that is always checked.

Images view(const fixcore_image* image) {
  require(image && image->pixels, "the image and its pixels must not be NULL");
  require(image->width >= 1 && image->height >= 1 && image->width <= kLongestSide && image->height <= kLongestSide,
          "an image's sides must be from 1 to 16,777,216");
  require(image->type >= FIXCORE_UINT8 && image->type <= FIXCORE_FLOAT32,
          "an image's type must be FIXCORE_UINT8, FIXCORE_UINT16 or FIXCORE_FLOAT32");
  require(image->order >= FIXCORE_GREY && image->order <= FIXCORE_BGRA,
          "an image's order must be FIXCORE_GREY, FIXCORE_RGB, FIXCORE_BGR, FIXCORE_RGBA or FIXCORE_BGRA");
  constexpr PixelType kTypes[] = {PixelType::u8, PixelType::u16, PixelType::f32};
  constexpr Index kSamples[] = {1, 3, 3, 4, 4};  // In a pixel of each order.
  const PixelType type = kTypes[image->type];
  const Index sample = pixel_size(type), pixel = kSamples[image->order] * sample, dense = image->width * pixel;
  const Index row = image->row_stride ? image->row_stride : dense;
  const Index longest = std::numeric_limits<std::ptrdiff_t>::max() / 4 / image->height;
  require(row >= dense || row <= -dense, "an image's row_stride must be 0, or at least the bytes of one row");
  require(row <= longest && row >= -longest, "an image's row_stride is too large for any memory");

  const auto* data = static_cast<const char*>(image->pixels);
  Images pixels{data, type, 1, image->height, image->width, 3, 0, row, pixel, sample};
  if (image->order == FIXCORE_GREY) pixels.channels = 1;
  if (image->order == FIXCORE_BGR || image->order == FIXCORE_BGRA) {
    pixels.data += 2 * sample;
    pixels.channel_stride = -sample;
  }
  return pixels;
}

// `count` floats that are `stride` bytes apart.
void check_floats(const void* floats, Index count, Index stride) {
  const char* bytes = static_cast<const char*>(floats);
  int strays = 0;
  const auto take = [&](const char* address) INLINED {
    const float value = read<float>(address);
    strays |= !(value >= -kFloatSlack) | !(value <= 1 + kFloatSlack);
  };
  if (stride == sizeof(float)) {  // With a constant stride, the compiler takes whole vectors.
    for (Index i = 0; i < count; ++i) take(bytes + i * sizeof(float));
  } else {
    for (Index i = 0; i < count; ++i) take(bytes + i * stride);
  }
  require(!strays, "float pixels must be from 0 to 1: scale them, or pass FIXCORE_UINT8");
}

// Every so many rows and columns of an image's floats.
void check_floats(const Images& pixels, Index down, Index across) {
  const Index stride = across * pixels.column_stride;
  const bool is_one_run = stride == pixels.channels * Index(sizeof(float));
  const char* lowest = pixels.plane(0, pixels.channel_stride < 0 ? pixels.channels - 1 : 0);
  for (Index y = 0; y < pixels.height; y += down) {
    if (is_one_run) {
      check_floats(lowest + y * pixels.row_stride, pixels.width * pixels.channels, sizeof(float));
      continue;
    }
    for (Index channel = 0; channel < pixels.channels; ++channel) {
      check_floats(pixels.plane(0, channel) + y * pixels.row_stride, blocks_in(pixels.width, across), stride);
    }
  }
}

// The checks and the overview both take the thumbnail, so it is scaled only once.
class ScaledOnce : public ScaledSource {
 public:
  using ScaledSource::ScaledSource;

  Thumbnail thumbnail(Index block, bool edge) const override {
    if (!kept_) kept_ = ScaledSource::thumbnail(block, edge);
    return *kept_;
  }

 private:
  mutable std::optional<Thumbnail> kept_;
};

}  // namespace

Frame::Frame(const Model& model, const fixcore_image* image, bool may_scale)
    : model_(model), pixels_(view(image)), original_(pixels_) {
  const bool has_overview = model.network.config.has_overview();
  Size size = original_.size;
  if (may_scale && model.photo_sizes) size = place(size, *model.photo_sizes, true, false).scaled;
  const bool scales = !(size == original_.size), reads_all = scales || has_overview;

  require(!reads_all || original_.size.area() <= kMostPixels,
          "the image is over the limit of 1,073,741,824 pixels, and this model would read all of them");
  require(!scales || size.area() <= kMostScaledPixels, "scaling the image would make over 268,435,456 pixels");
  require(static_cast<double>(size.area()) * model.overview_density <= kLargestOverviewMap,
          "the overview of this image would hold over 1,073,741,824 values");
  if (pixels_.type == PixelType::f32) {
    const auto spacing = [&](Index side) { return reads_all ? 1 : side / kFloatGrid + 1; };
    check_floats(pixels_, spacing(pixels_.height), spacing(pixels_.width));
  }

  if (scales && has_overview) {
    scaled_ = std::make_unique<ScaledOnce>(original_, size);
  } else if (scales) {
    copy_ = ScaledSource(original_, size).region({0, 0, size.width, size.height}, 1);
    scaled_ = std::make_unique<ArraySource>(copy_.images);
  }
}

Point Frame::scale() const {
  const auto ratio = [](Index ours, Index theirs) {
    return static_cast<float>(static_cast<double>(ours) / static_cast<double>(theirs));
  };
  return {ratio(source().size.width, original_.size.width), ratio(source().size.height, original_.size.height)};
}

bool Frame::is_familiar() const {
  const Checks& checks = model_.checks;
  const Config& config = model_.network.config;
  if (!scaled_) return checks.judge(pixels_, 0).is_familiar();
  if (!checks.has_detail(original_.size, scaled_->size)) return false;
  if (!config.has_overview()) return checks.judge(copy_.images, 0).is_familiar();
  const Thumbnail thumbnail = scaled_->thumbnail(config.overview_pool, config.retina.edge);
  return checks.judge_pooled(scaled_->size, thumbnail.picture.images).is_familiar();
}

void Frame::check_glimpse(Point center) const {
  const Config& config = model_.network.config;
  if (pixels_.type != PixelType::f32 || scaled_ || config.has_overview()) return;
  Buffer glimpse(config.retina.floats(pixels_.channels));
  original_.glimpse(available_ops().front(), config.retina, center, glimpse.data());
  check_floats(glimpse.data(), glimpse.size(), sizeof(float));
}

}  // namespace fixcore
