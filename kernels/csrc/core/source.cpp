#include "source.h"

namespace fixcore {
namespace {

constexpr Index kSmall = 1 << 20;  // The pixels of an image that may be read whole, for a sample.
constexpr Index kSampleSide = 64;

// Along one axis: the pixels under a window, with one to spare for the crop's rounding. Failing any, the nearest one.
std::pair<Index, Index> pixels_under(float center, Index side, Index extent) {
  const double first = std::floor(center - static_cast<double>(side - 1) / 2), end = static_cast<double>(extent);
  return {static_cast<Index>(std::clamp(first, 0.0, end - 1)),
          static_cast<Index>(std::clamp(first + static_cast<double>(side + 1), 1.0, end))};
}

// For a block that is too wide for the kernels.
float box_mean(const Images& pixels, Index channel, const Box& box) {
  double sum = 0;
  with_pixel_type(pixels.type, [&](auto pixel) {
    for (Index y = box.top; y < box.bottom; ++y) {
      const char* row = pixels.plane(0, channel) + y * pixels.row_stride;
      for (Index x = box.left; x < box.right; ++x) sum += read<decltype(pixel)>(row + x * pixels.column_stride);
    }
  });
  const auto area = static_cast<double>((box.right - box.left) * (box.bottom - box.top));
  return static_cast<float>(sum / area / white_level(pixels.type));
}

}  // namespace

Picture Picture::allocate(PixelType type, Size size, Index channels) {
  const Index sample = pixel_size(type), row = size.width * channels * sample;
  const std::shared_ptr<char[]> memory(new char[size.height * row]);
  return {{memory.get(), type, 1, size.height, size.width, channels, 0, row, channels * sample, sample}, memory};
}

Picture block_means(const Images& pixels, Index block) {
  const Index rows = blocks_in(pixels.height, block), columns = blocks_in(pixels.width, block);
  const Picture means = Picture::allocate(PixelType::f32, {columns, rows}, pixels.channels);
  for (Index y = 0; y < rows; ++y) {
    float* out = means.samples<float>() + y * columns * pixels.channels;
    if (block <= kWidestBlock) {
      pool_row(available_ops().front(), pixels, 0, block, true, y, {out, 0, pixels.channels, 1});
      continue;
    }
    for (Index x = 0; x < columns; ++x) {
      const Box box{x * block, y * block, std::min((x + 1) * block, pixels.width),
                    std::min((y + 1) * block, pixels.height)};
      for (Index channel = 0; channel < pixels.channels; ++channel) *out++ = box_mean(pixels, channel, box);
    }
  }
  return means;
}

void Source::glimpse(const Ops& ops, const Retina& retina, Point center, float* out) const {
  if (!std::isfinite(center.x) || !std::isfinite(center.y)) {
    std::fill_n(out, retina.floats(channels), 0.0f);
    return;
  }
  const Index side = retina.size * retina.pool << (retina.scales - 1);
  const auto [left, right] = pixels_under(center.x, side, size.width);
  const auto [top, bottom] = pixels_under(center.y, side, size.height);
  const Picture window = region({left, top, right, bottom}, 1);
  const Point inside{center.x - static_cast<float>(left), center.y - static_cast<float>(top)};
  crop(ops, window.images, retina, {0, 1, 1, &inside, out});
}

Thumbnail Source::thumbnail(Index block, bool edge) const {
  const Picture given = region(whole(), block);
  const Index cut_rows = size.height % block, cut_columns = size.width % block;
  if (edge || !(cut_rows || cut_columns)) return {given, 0, 1};

  const Picture means = block_means(given.images, 1);  // Floats of its own.
  const Index rows = means.images.height, line = means.images.width * channels;
  const auto darken = [&](Index first, Index count, Index pixels) {
    const float share = static_cast<float>(pixels) / static_cast<float>(block);
    for (Index i = first; i < first + count; ++i) means.samples<float>()[i] *= share;
  };
  if (cut_rows) darken((rows - 1) * line, line, cut_rows);
  for (Index y = 0; y < rows && cut_columns; ++y) darken((y + 1) * line - channels, channels, cut_columns);
  return {means, 0, 1};
}

std::optional<Picture> Source::sample() const {
  if (size.area() > kSmall) return std::nullopt;
  return region(whole(), size.longer_side() / kSampleSide + 1);
}

}  // namespace fixcore
