// A model as the engine holds it: its config, and its weights packed for the kernels.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ops.h"

namespace fixcore {

// fixcore/config.py describes these fields, and has checked their ranges. backends/native.py has the orders.
struct Config {
  enum class Encoder { conv, ram };
  enum class Core { transformer, rnn, lstm };
  enum class Action { polar, xy_linear, overview };
  struct Conv {
    Index channels, kernel, stride;
  };

  // Returns the number of this name, or -1.
  using Numbers = std::function<Index(const std::string& name)>;
  explicit Config(const Numbers& numbers);

  Retina retina;
  Encoder encoder;
  Core core;
  Action action;
  std::vector<Conv> convs, overview_convs;
  Index channels, classes, glimpse_width, width, layers, heads, feedforward, head_width, frequencies, cache_length;
  Index overview_pool;
  bool relative_positions, relative_moves, clamp, stop_head;

  // The floats that an episode of this many steps carries: keys and values, or a recurrent state.
  Index state_size(Index steps) const { return core == Core::transformer ? layers * steps * 2 * width : 2 * width; }
};

// Returns the tensor of this name, and throws unless it has exactly `count` floats.
using Tensors = std::function<const float*(const std::string& name, Index count)>;

// Maps are (rows, columns, planes), so that a row of a window is one run of floats.
struct Conv {
  Index planes, kernel, stride;  // of the input
  Linear linear;                 // from one (kernel, kernel, planes) window

  Index out_side(Index side) const { return (side - kernel) / stride + 1; }

  // Writes the windows of one row of `count` outputs, from a map whose rows are `line` floats. It reads and writes
  // up to 7 floats too many, since short runs are not worth a call to memcpy.
  float* unfold(const float* map, Index line, Index count, float* windows) const {
    const Index run = kernel * planes;
    for (Index x = 0; x < count; ++x, map += stride * planes) {
      for (Index k = 0; k < kernel; ++k, windows += run) {
        for (Index i = 0; i < run; i += 8) std::memcpy(windows + i, map + k * line + i, 8 * sizeof(float));
      }
    }
    return windows;
  }
};

struct Mlp {
  Linear hidden, out;  // `hidden` may be empty.
};

struct Block {
  Norm attention_norm, feedforward_norm;
  Linear qkv, attention_out;
  Mlp feedforward;
};

struct Network {
  Network(const Config& config, const Tensors& tensors);

  // Takes `count` pixels of an image with `channels` to one of the model's colours, standardised.
  // Steps are in floats: between the input's pixels and its channels, and between the output's pixels.
  void recolour(const float* in, Index count, Index channels, Index step, Index channel_step, Index colour, float* out,
                Index out_step) const;

  Config config;
  float max_move, visit_cost;
  Point start;
  std::vector<float> mean, deviation;      // (channels)
  std::vector<float> from_grey, from_rgb;  // (1, channels) and (3, channels)
  std::vector<float> frequencies;          // (width / 4), or none
  std::vector<float> step_codes;           // (cache_length, width)
  std::vector<float> thresholds;           // (cache_length)

  // Each part has one of two forms, and the other stays empty.
  std::vector<Conv> convs;
  Linear project;
  Norm encoder_norm;
  Linear what, where, join;

  std::vector<Block> blocks;
  Norm decoder_norm;
  Linear from_token, from_state;

  Mlp class_head, move_head, stop_head;  // The value head only serves training.
  std::vector<Conv> overview;            // The last gives each cell's shift and score.
};

}  // namespace fixcore
