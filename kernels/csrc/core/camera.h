// Statistics of an image's thumbnail that show how a camera has failed. checks.h judges them.
// Model files store weights for them, so a statistic's definition must never change.
#pragma once

#include <array>

#include "buffer.h"
#include "pixels.h"

namespace fixcore {

// Most are logarithms. Model files weigh them in this order.
struct CameraStatistics {
  static constexpr Index kCount = 131;              // Of floats.
  static constexpr Index kHues = 9;                 // On each side of the axis from green to magenta.
  static constexpr Index kColours = kHues * 3 * 4;  // By hue, saturation, light or dark, and upper or lower half.

  float brightness, shadows, highlights, contrast, haze, dark, clipped;
  float colourfulness, vividness, red_green, blue_green;
  float sharpness[3];  // Across, down, and along the softer diagonal.
  float streaks[2];    // Across against down, and one diagonal against the other.
  float grain, colour_grain, texture;
  float side_detail[4];  // Left, right, top and bottom.
  // How much commoner each colour is than the one with red and blue swapped, as a logarithm.
  float colours[kColours];
};

static_assert(sizeof(CameraStatistics) == CameraStatistics::kCount * sizeof(float));

struct CameraSettings {
  float gain;   // On every pixel, for data that uses little of its range.
  bool colour;  // Otherwise only the luma counts.
};

// Takes the thumbnail a row at a time, as an overview does, so that nobody has to hold it.
class CameraMeter {
 public:
  // The thumbnail is the means of an image's blocks. Those that the image's edge cuts are left out.
  CameraMeter(Size size, Index channels, Index block, CameraSettings settings);

  // The next row: a plane of `plane` floats for each channel, and kWidest floats to spare.
  void add_row(const float* row, Index plane);
  CameraStatistics finish();

 private:
  static constexpr Index kTiles = 12;  // Down and across.
  using Tiles = std::array<float, kTiles * kTiles>;

  static Index sample_step(Index rows, Index columns);
  void take_row(const float* row, Index plane);
  void add_detail(Index row);
  void end_tile_row();
  void measure_light(CameraStatistics& out) const;
  void measure_colour(CameraStatistics& out) const;
  void measure_hues(CameraStatistics& out) const;
  void measure_detail(CameraStatistics& out) const;

  const Index rows_, columns_, channels_;
  const Index padded_;  // The columns, rounded up to whole vectors.
  const CameraSettings settings_;
  const Index sample_step_, detail_step_;
  Index row_ = 0;

  // Light and colour are measured on a grid of samples, of which the first `upper_` are in the upper half.
  static constexpr Index kMostSamples = 2048;
  using Samples = std::array<float, kMostSamples + kWidest>;
  alignas(kWidest * sizeof(float)) Samples red_, green_, blue_, luma_;
  Index samples_ = 0, upper_ = 0;

  // Detail is measured between neighbours, so the last three rows of luma and of green less magenta are kept.
  Buffer recent_luma_, recent_tint_;
  struct Differences {
    float slopes[4][kWidest], bends[4][kWidest];  // Their squares in four directions, summed in each lane.
  } differences_{};
  Index detail_rows_ = 0;

  // Sums down each column, which become a row of tiles.
  Buffer column_grain_, column_colour_grain_;
  Tiles grain_, colour_grain_;
  Index rows_in_tile_ = 0, tile_rows_ = 0;
};

// Of the means of one image's blocks.
CameraStatistics measure_camera(const Images& images, Index image, Index block, CameraSettings settings);

}  // namespace fixcore
