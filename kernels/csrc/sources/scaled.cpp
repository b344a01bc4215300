#include "scaled.h"

#include <numeric>
#include <vector>

namespace fixcore {
namespace {

constexpr Index kCheapBlock = 8;  // A JPEG gives the means of such blocks without being decoded.
constexpr int kWeightBits = 22;   // Bytes are filtered in fixed point, with room in 32 bits for the overshoot.

// The side of the blocks whose means are read, for a result whose pixels each span so many of the original's. It is a
// power of two, as a pyramid's levels are, and leaves four blocks to a span, or two where that is far cheaper.
Index block_to_read(double span) {
  Index block = 1;
  while (static_cast<double>(8 * block) <= span) block *= 2;
  return 2 * block == kCheapBlock ? kCheapBlock : block;
}

// Keys's kernel, with a = -1/2.
double bicubic(double distance) {
  const double x = std::abs(distance);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

// Along one axis, each new pixel is a weighted sum of a run of old ones.
template <typename Weight>
struct Filter {
  // `count` new pixels cover [first, end) of `extent` old ones. Where they pass the edge, the edge is repeated.
  Filter(Index count, float first, float end, Index extent) {
    const double step = static_cast<double>(end - first) / static_cast<double>(count), width = std::max(step, 1.0);
    const Index padded = std::max(extent, static_cast<Index>(std::ceil(end)));
    std::vector<double> run;
    for (Index i = 0; i < count; ++i) {
      const double center = first + (static_cast<double>(i) + 0.5) * step;
      const Index low = std::clamp<Index>(static_cast<Index>(center - 2 * width + 0.5), 0, padded - 1);
      const Index high = std::clamp(static_cast<Index>(center + 2 * width + 0.5), low + 1, padded);
      const Index start = std::min(low, extent - 1);
      run.assign(std::min(high, extent) - start, 0.0);
      for (Index x = low; x < high; ++x) {
        run[std::min(x, extent - 1) - start] += bicubic((static_cast<double>(x) + 0.5 - center) / width);
      }
      runs.push_back({start, static_cast<Index>(run.size()), weights.size()});
      const double total = std::accumulate(run.begin(), run.end(), 0.0);
      for (const double weight : run) weights.push_back(stored(total ? weight / total : 0));
    }
  }

  static Weight stored(double weight) {
    if constexpr (std::is_integral_v<Weight>) weight = weight * (1 << kWeightBits) + (weight < 0 ? -0.5 : 0.5);
    return static_cast<Weight>(weight);
  }

  struct Run {
    Index start, count;
    std::size_t first_weight;
  };
  std::vector<Run> runs;
  std::vector<Weight> weights;
};

INLINE std::uint8_t to_sample(std::int32_t sum) {
  return static_cast<std::uint8_t>(std::clamp((sum + (1 << (kWeightBits - 1))) >> kWeightBits, 0, 255));
}

INLINE float to_sample(float sum) { return sum; }

// One row to dense samples.
template <int Channels, typename Sample, typename Sum>
INLINE void filter_across(const Filter<Sum>& filter, const Images& pixels, Index y, Sample* out) {
  const Index column_stride = pixels.column_stride, channel_stride = pixels.channel_stride;
  const char* row = pixels.data + y * pixels.row_stride;
  const Sum* weights = filter.weights.data();
  for (const auto run : filter.runs) {
    Sum sums[Channels] = {};
    for (Index i = 0; i < run.count; ++i) {
      const char* pixel = row + (run.start + i) * column_stride;
      const Sum weight = weights[run.first_weight + i];
      UNROLL for (int c = 0; c < Channels; ++c) sums[c] += weight * read<Sample, Sum>(pixel + c * channel_stride);
    }
    UNROLL for (int c = 0; c < Channels; ++c) *out++ = to_sample(sums[c]);
  }
}

template <typename Sample, typename Sum>
Picture resample(const Images& pixels, const Filter<Sum>& across, const Filter<Sum>& down) {
  const Size size{static_cast<Index>(across.runs.size()), static_cast<Index>(down.runs.size())};
  const Index line = size.width * pixels.channels;
  std::vector<Sample> rows(pixels.height * line);
  for (Index y = 0; y < pixels.height; ++y) {
    if (pixels.channels == 3) {
      filter_across<3>(across, pixels, y, &rows[y * line]);
    } else {
      filter_across<1>(across, pixels, y, &rows[y * line]);
    }
  }

  const Picture result = Picture::allocate(pixels.type, size, pixels.channels);
  Sample* out = result.samples<Sample>();
  std::vector<Sum> memory(line);
  Sum* __restrict sums = memory.data();
  for (const auto run : down.runs) {
    std::fill_n(sums, line, Sum{});
    for (Index i = 0; i < run.count; ++i) {
      const Sample* row = &rows[(run.start + i) * line];
      const Sum weight = down.weights[run.first_weight + i];
      for (Index x = 0; x < line; ++x) sums[x] += weight * row[x];
    }
    if constexpr (std::is_same_v<Sample, float>) {
      for (Index x = 0; x < line; ++x) sums[x] = std::clamp(sums[x], 0.0f, 1.0f);
    }
    for (Index x = 0; x < line; ++x) out[x] = to_sample(sums[x]);
    out += line;
  }
  return result;
}

}  // namespace

Resampling::Resampling(Size original, Size scaled, const Box& wanted, Index factor) {
  const auto is_whole = [&](Index position) { return position * original.width % scaled.width == 0; };
  const auto inward = [&](Index position) { return position * original.width / scaled.width; };
  block = inward(factor);
  is_exact = original.width * scaled.height == original.height * scaled.width && is_whole(factor) &&
             (block & (block - 1)) == 0 && is_whole(wanted.left) && is_whole(wanted.top) && is_whole(wanted.right) &&
             is_whole(wanted.bottom);
  if (is_exact) {
    box = {inward(wanted.left), inward(wanted.top), inward(wanted.right), inward(wanted.bottom)};
    return;
  }

  // A block is averaged from 2 by 2 resampled pixels, which comes near its true mean at a small cost.
  samples_ = factor % 2 ? 1 : 2;
  const double x_ratio = static_cast<double>(original.width) / static_cast<double>(scaled.width);
  const double y_ratio = static_cast<double>(original.height) / static_cast<double>(scaled.height);
  block = block_to_read(std::min(x_ratio, y_ratio) * static_cast<double>(factor));
  // Sets [low, high) to the original's pixels that the filter reaches for the wanted [begin, end).
  const auto cover = [&](Index begin, Index end, double ratio, Index extent, Index& low, Index& high) {
    const Index count = blocks_in(end - begin, factor / samples_);
    const double step = ratio * static_cast<double>(factor / samples_), side = static_cast<double>(block);
    const double first = static_cast<double>(begin) * ratio, last = first + static_cast<double>(count) * step;
    const double reach = 2 * std::max(step, side);
    low = static_cast<Index>(std::max(first - reach, 0.0) / side) * block;
    high = std::min(static_cast<Index>(std::ceil((last + reach) / side)) * block, extent);
    const auto origin = static_cast<double>(low);
    return Axis{count, static_cast<float>((first - origin) / side), static_cast<float>((last - origin) / side)};
  };
  across_ = cover(wanted.left, wanted.right, x_ratio, original.width, box.left, box.right);
  down_ = cover(wanted.top, wanted.bottom, y_ratio, original.height, box.top, box.bottom);
}

Picture Resampling::apply(const Images& pixels) const {
  Picture result;
  if (pixels.type == PixelType::u8) {
    result = resample<std::uint8_t, std::int32_t>(pixels, {across_.count, across_.first, across_.end, pixels.width},
                                                  {down_.count, down_.first, down_.end, pixels.height});
  } else {
    const Picture floats = pixels.type == PixelType::f32 ? Picture{pixels, nullptr} : block_means(pixels, 1);
    result = resample<float, float>(floats.images, {across_.count, across_.first, across_.end, pixels.width},
                                    {down_.count, down_.first, down_.end, pixels.height});
  }
  return samples_ == 1 ? result : block_means(result.images, samples_);
}

}  // namespace fixcore
