#include "camera.h"

#include <numeric>

#include "thumbnail.h"
#include "vectorised.h"

namespace fixcore {
namespace {

constexpr float kLevel = 1.0f / 255;  // One grey level. Added before a logarithm, it keeps rounding from counting.
constexpr float kLuma[] = {0.299f, 0.587f, 0.114f};
constexpr float kDark = 0.1f, kClipped = 0.98f;
constexpr Index kDetailPixels = 2048, kFewestDetailRows = 32;

float square(float value) { return value * value; }

template <typename Samples>
float mean(const Samples& values, Index count) {
  const float* data = values.data();
  return sum_of(count, [&](Index i) { return data[i]; }) / static_cast<float>(count);
}

// NaN gives 0, so that the result can be sorted or be an index.
float unit_range(float value) { return value > 0 ? std::min(value, 1.0f) : 0; }

// The value that a fiftieth of the tiles lie below.
template <typename Tiles>
float smoothest(Tiles tiles, Index count) {
  const auto nth = tiles.begin() + count / 50;
  std::partial_sort(tiles.begin(), nth + 1, tiles.begin() + count);
  return *nth;
}

}  // namespace

CameraMeter::CameraMeter(Size size, Index channels, Index block, CameraSettings settings)
    : rows_(size.height / block), columns_(size.width / block), channels_(channels),
      padded_(round_up(columns_, kWidest)), settings_(settings), sample_step_(sample_step(rows_, columns_)),
      detail_step_(std::max<Index>(1, std::min(rows_ * columns_ / kDetailPixels, rows_ / kFewestDetailRows))),
      recent_luma_(3 * padded_), recent_tint_(3 * padded_),
      column_grain_(padded_), column_colour_grain_(padded_) {}

Index CameraMeter::sample_step(Index rows, Index columns) {
  Index step = std::max<Index>(1, static_cast<Index>(std::sqrt(rows * columns / kMostSamples)));
  while (blocks_in(rows, step) * blocks_in(columns, step) > kMostSamples) ++step;
  return step;
}

void CameraMeter::add_row(const float* row, Index plane) {
  if (row_ < rows_ && columns_ > 0) vectorised([&] { take_row(row, plane); });
}

// Loops run on to the end of a vector. What they leave beyond the last column is never read.
void CameraMeter::take_row(const float* row, Index plane) {
  const Index next = channels_ == 3 ? plane : 0;
  const float *red = row, *green = row + next, *blue = row + 2 * next;
  float *luma = recent_luma_.data() + row_ % 3 * padded_, *tint = recent_tint_.data() + row_ % 3 * padded_;
  const float gain = settings_.gain, colour_gain = settings_.colour ? gain : 0;
#pragma omp simd
  for (Index x = 0; x < padded_; ++x) {
    luma[x] = gain * (kLuma[0] * red[x] + kLuma[1] * green[x] + kLuma[2] * blue[x]);
    tint[x] = colour_gain * (green[x] - 0.5f * (red[x] + blue[x]));
  }
  if (row_ % sample_step_ == 0) {
    if (!settings_.colour) red = green = blue = luma;
    const float scale = settings_.colour ? gain : 1;
    const Index first = samples_, count = blocks_in(columns_, sample_step_);
    const auto sample = [&](Index i, Index x) {
      red_[i] = scale * red[x], green_[i] = scale * green[x], blue_[i] = scale * blue[x], luma_[i] = luma[x];
    };
    if (sample_step_ == 2) {  // The usual step. As a constant, it lets the compiler take whole vectors.
#pragma omp simd simdlen(8)
      for (Index i = 0; i < round_up(count, 8); ++i) sample(first + i, 2 * i);
    } else {
      for (Index i = 0; i < count; ++i) sample(first + i, i * sample_step_);
    }
    samples_ += count;
    if (2 * row_ < rows_) upper_ = samples_;
  }
  if (row_ >= 2 && columns_ >= 3 && (row_ - 2) % detail_step_ == 0) add_detail(row_ - 1);
  ++row_;
}

void CameraMeter::add_detail(Index row) {
  if (rows_in_tile_ && row * kTiles / rows_ > tile_rows_) end_tile_row();
  const auto line = [&](Buffer& recent, Index y) { return recent.data() + y % 3 * padded_; };
  const float *above = line(recent_luma_, row - 1), *here = line(recent_luma_, row);
  const float *below = line(recent_luma_, row + 1), *tint = line(recent_tint_, row);
  const float* tint_below = line(recent_tint_, row + 1);
  float *grain = column_grain_.data(), *colour_grain = column_colour_grain_.data();
  // A chequer of 2 by 2 ignores ramps and upright edges, and leaves mostly noise.
  const auto chequer = [](const float* upper, const float* lower) {
    return std::abs(upper[0] - upper[1] - lower[0] + lower[1]);
  };

  Differences sums = differences_;  // A copy, which can stay in registers.
  for (Index first = 0; first < padded_; first += kWidest) {
    const auto inside = static_cast<int>(columns_ - 2 - first);  // The lanes with a neighbour on each side.
#pragma omp simd
    for (int lane = 0; lane < kWidest; ++lane) {
      const Index x = first + lane;
      const auto add = [&](int direction, float before, float after) {
        const float slope = square(after - before), bend = square(after + before - 2 * here[x + 1]);
        sums.slopes[direction][lane] += lane < inside ? slope : 0;
        sums.bends[direction][lane] += lane < inside ? bend : 0;
      };
      add(0, here[x], here[x + 2]);
      add(1, above[x + 1], below[x + 1]);
      add(2, above[x], below[x + 2]);
      add(3, above[x + 2], below[x]);
      grain[x] += chequer(here + x, below + x);
      colour_grain[x] += chequer(tint + x, tint_below + x);
    }
  }
  differences_ = sums;
  ++rows_in_tile_, ++detail_rows_;
}

void CameraMeter::end_tile_row() {
  const auto reduce = [&](float* sums, Tiles& tiles) {
    for (Index tile = 0; tile < kTiles; ++tile) {
      const Index begin = tile * (columns_ - 1) / kTiles;
      const Index end = std::max(begin + 1, (tile + 1) * (columns_ - 1) / kTiles);
      const float sum = std::accumulate(sums + begin, sums + end, 0.0f);
      tiles[tile_rows_ * kTiles + tile] = unit_range(sum / static_cast<float>((end - begin) * rows_in_tile_));
    }
    std::fill_n(sums, padded_, 0.0f);
  };
  reduce(column_grain_.data(), grain_);
  reduce(column_colour_grain_.data(), colour_grain_);
  rows_in_tile_ = 0, ++tile_rows_;
}

CameraStatistics CameraMeter::finish() {
  CameraStatistics out{};
  if (samples_) vectorised([&] { measure_light(out), measure_colour(out), measure_hues(out); });
  if (rows_in_tile_) end_tile_row(), measure_detail(out);
  return out;
}

void CameraMeter::measure_light(CameraStatistics& out) const {
  constexpr int kBins = 256;
  const float *luma = luma_.data(), *red = red_.data(), *green = green_.data(), *blue = blue_.data();
  const float count = static_cast<float>(samples_), middle = mean(luma_, samples_);
  std::array<int, kMostSamples> bins;
  float spread = 0, dark = 0, clipped = 0;
#pragma omp simd reduction(+ : spread, dark, clipped)
  for (Index i = 0; i < samples_; ++i) {
    spread += square(luma[i] - middle);
    dark += luma[i] < kDark ? 1.0f : 0.0f;
    clipped += (red[i] > kClipped) | (green[i] > kClipped) | (blue[i] > kClipped) ? 1.0f : 0.0f;
    bins[i] = static_cast<int>(unit_range(luma[i]) * (kBins - 1) + 0.5f);
  }
  std::array<int, kBins> histogram{};
  for (Index i = 0; i < samples_; ++i) ++histogram[bins[i]];
  const auto quantile = [&](float share) {
    int bin = 0;
    for (int below = histogram[0]; static_cast<float>(below) < share * count;) below += histogram[++bin];
    return static_cast<float>(bin) / (kBins - 1);
  };
  const float black = quantile(0.02f) + kLevel, white = quantile(0.98f) + kLevel;
  out.brightness = middle;
  out.shadows = quantile(0.002f);
  out.highlights = std::log(white);
  out.contrast = std::log(std::sqrt(spread / count) + kLevel / 2);
  out.haze = black / white;
  out.dark = std::sqrt(dark / count);
  out.clipped = std::sqrt(clipped / count);
}

void CameraMeter::measure_colour(CameraStatistics& out) const {
  const float *luma = luma_.data(), *red = red_.data(), *green = green_.data(), *blue = blue_.data();
  const float r = mean(red_, samples_), g = mean(green_, samples_), b = mean(blue_, samples_), y = out.brightness;
  const auto log_ratio = [](float over, float under) {
    return std::log((unit_range(over) + kLevel) / (unit_range(under) + kLevel));
  };
  out.red_green = log_ratio(r, g), out.blue_green = log_ratio(b, g);

  // The colour that the luma does not explain, so that a tinted grey image has none.
  float yy = 0, cc = 0, uy = 0, vy = 0, peaks = 0;
#pragma omp simd reduction(+ : yy, cc, uy, vy, peaks)
  for (Index i = 0; i < samples_; ++i) {
    const float dy = luma[i] - y, dr = red[i] - r, db = blue[i] - b;
    const float u = dr - db, v = green[i] - g - 0.5f * (dr + db);
    yy += dy * dy, cc += u * u + v * v, uy += u * dy, vy += v * dy;
    peaks += square(square(u * u + v * v + square(kLevel)));  // Eighth powers, of which the largest few count.
  }
  const float unexplained = std::max(cc - (uy * uy + vy * vy) / (yy + 1e-12f), 0.0f) / static_cast<float>(samples_);
  out.colourfulness = std::log(std::sqrt(unexplained) + kLevel);
  out.vividness = std::log(peaks / static_cast<float>(samples_)) / 8;
}

// After a white balance, so that the light of the day does not count.
void CameraMeter::measure_hues(CameraStatistics& out) const {
  constexpr int kHues = CameraStatistics::kHues, kColours = CameraStatistics::kColours;
  constexpr float kCosines[kHues / 2] = {0.93969f, 0.76604f, 0.5f, 0.17365f};  // Of 20, 40, 60 and 80 degrees.
  constexpr float kSaturations[] = {0.055f, 0.18f, 0.45f};
  constexpr float kRare = 2e-4f;  // A share of the samples.
  const float *red = red_.data(), *green = green_.data(), *blue = blue_.data();
  float gains[] = {mean(red_, samples_), mean(green_, samples_), mean(blue_, samples_)};
  const float grey = (gains[0] + gains[1] + gains[2]) / 3;
  for (float& gain : gains) gain = (grey + kLevel) / (gain + kLevel);

  // Bins run by side, light, saturation and hue. The first of the four saturations is grey, and is not used.
  constexpr int kBins = 2 * 2 * 4 * kHues;
  std::array<int, kMostSamples> bins;
#pragma omp simd
  for (Index i = 0; i < samples_; ++i) {
    const float r = gains[0] * red[i], g = gains[1] * green[i], b = gains[2] * blue[i];
    const float u = r - b, v = (2 * g - r - b) * 0.57735f, light = (r + g + b) * (1.0f / 3);
    const float chroma = std::sqrt(u * u + v * v), level = light + kDark;
    int turn = 0, saturation = 0;
    for (const float cosine : kCosines) turn += std::abs(v) < chroma * cosine;
    for (const float least : kSaturations) saturation += chroma >= least * level;
    const int hue = v < 0 ? kHues - 1 - turn : turn;
    bins[i] = (u > 0 ? kBins / 2 : 0) + (light >= 0.5f ? kBins / 4 : 0) + saturation * kHues + hue;
  }
  int histograms[2][kBins] = {};
  for (Index i = 0; i < upper_; ++i) ++histograms[0][bins[i]];
  for (Index i = upper_; i < samples_; ++i) ++histograms[1][bins[i]];

  const float rare = kRare * static_cast<float>(samples_);
  for (int i = 0; i < kColours; ++i) {
    const int half = i / (kColours / 2), light = i / (3 * kHues) % 2;
    const int* bluer = &histograms[half][light * kBins / 4 + kHues + i % (3 * kHues)];
    out.colours[i] = std::log((static_cast<float>(bluer[kBins / 2]) + rare) / (static_cast<float>(*bluer) + rare));
  }
}

void CameraMeter::measure_detail(CameraStatistics& out) const {
  const auto log_rms = [&](const float* lanes) {
    const float sum = std::accumulate(lanes, lanes + kWidest, 0.0f);
    return std::log(sum / static_cast<float>(detail_rows_ * (columns_ - 2)) + square(kLevel / 4)) / 2;
  };
  float sharpness[4], bend[4];
  for (Index direction = 0; direction < 4; ++direction) {
    bend[direction] = log_rms(differences_.bends[direction]);
    sharpness[direction] = bend[direction] - log_rms(differences_.slopes[direction]);
  }
  out.sharpness[0] = sharpness[0], out.sharpness[1] = sharpness[1];
  out.sharpness[2] = std::min(sharpness[2], sharpness[3]);
  out.streaks[0] = bend[0] - bend[1], out.streaks[1] = bend[2] - bend[3];
  out.grain = std::log(smoothest(grain_, tile_rows_ * kTiles) + kLevel);
  out.colour_grain = std::log(smoothest(colour_grain_, tile_rows_ * kTiles) + kLevel);

  const auto detail = [&](Index left, Index right, Index top, Index bottom) {
    float sum = 0;
    for (Index y = top; y < bottom; ++y) {
      for (Index x = left; x < right; ++x) sum += grain_[y * kTiles + x];
    }
    return std::log(sum / static_cast<float>((right - left) * (bottom - top)) + kLevel / 2);
  };
  const Index across = kTiles / 4, down = blocks_in(tile_rows_, 4);
  out.texture = detail(0, kTiles, 0, tile_rows_);
  out.side_detail[0] = detail(0, across, 0, tile_rows_);
  out.side_detail[1] = detail(kTiles - across, kTiles, 0, tile_rows_);
  out.side_detail[2] = detail(0, kTiles, 0, down);
  out.side_detail[3] = detail(0, kTiles, tile_rows_ - down, tile_rows_);
}

CameraStatistics measure_camera(const Images& images, Index image, Index block, CameraSettings settings) {
  const Index columns = blocks_in(images.width, block);
  Buffer means(images.channels * columns);
  CameraMeter meter(images.size(), images.channels, block, settings);
  for (Index row = 0; row < images.height / block && columns; ++row) {
    thumbnail_row(available_ops().front(), images, image, block, false, row, {means.data(), 0, 1, columns});
    meter.add_row(means.data(), columns);
  }
  return meter.finish();
}

}  // namespace fixcore
