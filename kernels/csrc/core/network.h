// A model as the engine holds it: its config, and its weights packed for the kernels.
#pragma once

#include <vector>

#include "crop.h"
#include "findings.h"
#include "graph.h"
#include "plan.h"

namespace fixcore {

// What fixcore/config.py says beyond the layers. fixcore/plan.py has the orders of the enums.
struct Config {
  enum class Encoder { conv, ram };
  enum class Core { transformer, rnn, lstm };
  enum class Action { polar, xy_linear, overview };

  explicit Config(const Plan& plan);

  bool has_overview() const { return action == Action::overview; }
  Index detection_size() const { return detection_head ? classes + kBoxNumbers : 0; }

  Retina retina;
  Encoder encoder;
  Core core;
  Action action;
  Index channels, classes, width, heads, frequencies, cache_length, overview_pool, nodes;
  bool per_scale, multilabel, relative_positions, relative_moves, clamp, detection_head;
};

struct Mlp {
  Conv hidden, out;  // It may lack `hidden`.
};

struct Block {
  Norm attention_norm, feedforward_norm;
  Conv qkv, attention_out;
  Mlp feedforward;
};

struct Network {
  // Throws std::invalid_argument unless the layers fit the config and each other.
  explicit Network(const Plan& plan);

  // The floats that an episode of this many steps carries: keys and values, or a recurrent output and cell.
  Index state_size(Index steps) const {
    const Index layers = static_cast<Index>(blocks.size());
    return 2 * config.width * (config.core == Config::Core::transformer ? layers * steps : 1);
  }

  // The floats that the longest episode works in, but for its overview's and a few rows.
  Index working_floats() const {
    const Index maps = encoder.floats(config.per_scale ? config.retina.scales : 1);
    return config.retina.floats(3) + maps + state_size(config.cache_length) + config.heads * config.cache_length;
  }

  Config config;
  Colours colours;
  float max_move, visit_cost, revisit_cost;
  Point start;
  std::vector<float> frequencies;  // (width / 4), or none
  std::vector<float> step_codes;   // (cache_length, width)
  Index widest = 0;                // The most outputs of a layer.

  Graph encoder;
  Conv project;  // The linear layer on its flattened map: a convolution as wide as that map.
  // From here on, a model lacks the layers of the forms that it does not take.
  Norm encoder_norm;
  Conv where, join;

  std::vector<Block> blocks;
  Norm decoder_norm;
  Conv from_token, from_state;

  Mlp class_head, move_head, stop_head;  // The value head only serves training.
  Conv detection_head;                   // On a token.
  std::vector<Conv> overview;            // The last gives each cell's shift and score.
  Conv familiarity;
};

}  // namespace fixcore
