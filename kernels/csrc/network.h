// A model as the engine holds it: its config, and its weights packed for the kernels.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "ops.h"

namespace fixcore {

// fixcore/config.py describes these fields, and has checked their ranges.
struct Config {
  struct Conv {
    Index channels, kernel, stride;
  };
  Retina retina;
  std::vector<Conv> convs;
  Index channels, classes, width, layers, heads, feedforward, head_width, cache_length;
  bool relative_positions, relative_moves, clamp, stop_head;
  float max_move;
  Point start;
};

// Returns the tensor of this name, and throws unless it has exactly `count` floats.
using Tensors = std::function<const float*(const std::string& name, Index count)>;

// Maps are (side, side, planes), so that a row of a window is one run of floats.
struct Conv {
  Index side, planes, kernel, stride;  // of the input
  Linear linear;                       // from one (kernel, kernel, planes) window

  Index out_side() const { return (side - kernel) / stride + 1; }
};

struct Mlp {
  Linear hidden, out;
};

struct Block {
  Norm attention_norm, feedforward_norm;
  Linear qkv, attention_out;
  Mlp feedforward;
};

struct Network {
  Network(const Config& config, const Tensors& tensors);

  Config config;
  std::vector<float> mean, deviation;      // (channels)
  std::vector<float> from_grey, from_rgb;  // (1, channels) and (3, channels)
  std::vector<float> frequencies;          // (width / 4)
  std::vector<float> step_codes;           // (cache_length, width)
  std::vector<float> thresholds;           // (cache_length)
  std::vector<Conv> convs;
  Linear project;
  Norm encoder_norm, decoder_norm;
  std::vector<Block> blocks;
  Mlp class_head, move_head, stop_head;  // The value head only serves training.
};

}  // namespace fixcore
