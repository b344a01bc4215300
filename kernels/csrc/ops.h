// The engine's arithmetic: one source, compiled once for each instruction set.
#pragma once

#include <cstdint>
#include <vector>

namespace fixcore {

using Index = std::int64_t;

// A linear layer, packed so that a product reads it from front to back.
// Outputs come in panels of up to kPanel. A panel holds its bias, then a row for each input,
// all padded with zeros to a multiple of kPad floats.
class Linear {
 public:
  static constexpr Index kPanel = 64, kPad = 8;

  Linear() = default;
  Linear(Index inputs, Index outputs, const float* weight /* (outputs, inputs) */, const float* bias);

  Index inputs() const { return inputs_; }
  Index outputs() const { return outputs_; }
  // Both take the panel's first output, a multiple of kPanel.
  Index panel_width(Index first) const;
  const float* panel(Index first) const { return packed_.data()->floats + first * (inputs_ + 1); }

 private:
  struct alignas(kPad * sizeof(float)) Aligned {
    float floats[kPad];
  };
  Index inputs_ = 0, outputs_ = 0;
  std::vector<Aligned> packed_;
};

struct Norm {
  std::vector<float> weight, bias;
};

// What a linear layer does with its result.
enum class Then { store, relu, add };

// Matrices are row-major and dense. A row's result never depends on the other rows, to the bit.
struct Ops {
  const char* name;
  // (rows, inputs) to (rows, outputs).
  void (*linear)(const Linear& layer, const float* x, Index rows, float* y, Then then);
  // (rows, width) to (rows, width). x may be y.
  void (*layer_norm)(const Norm& norm, const float* x, Index rows, float* y);
  // One (width) query against the (steps, 2, width) keys and values in `cache`. `scores` is (steps) of scratch.
  void (*attend)(const float* query, const float* cache, Index steps, Index width, Index heads, float* scores,
                 float* y);
};

// The instruction sets that this processor can run, fastest first.
std::vector<Ops> available_ops();

// Turns logits into probabilities in place, and returns the largest.
float softmax(float* x, Index count);

}  // namespace fixcore
