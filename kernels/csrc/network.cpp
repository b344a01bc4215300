#include "network.h"

namespace fixcore {

Network::Network(const Config& c, const Tensors& tensors) : config(c) {
  const auto copy = [&](const std::string& name, Index count) {
    const float* data = tensors(name, count);
    return std::vector<float>(data, data + count);
  };
  const auto norm = [&](const std::string& name) {
    return Norm{copy(name + ".weight", c.width), copy(name + ".bias", c.width)};
  };
  // The file orders a layer's inputs as (planes, pixels), and the engine as (pixels, planes).
  const auto linear = [&](const std::string& name, Index planes, Index outputs, Index pixels = 1) {
    const Index inputs = planes * pixels;
    const float* weight = tensors(name + ".weight", outputs * inputs);
    std::vector<float> reordered(outputs * inputs);
    for (Index output = 0; output < outputs; ++output) {
      for (Index plane = 0; plane < planes; ++plane) {
        for (Index pixel = 0; pixel < pixels; ++pixel) reordered[output * inputs + pixel * planes + plane] = *weight++;
      }
    }
    return Linear(inputs, outputs, reordered.data(), tensors(name + ".bias", outputs));
  };
  const auto mlp = [&](const std::string& name, Index hidden, Index outputs) {
    return Mlp{linear(name + ".hidden", c.width, hidden), linear(name + ".out", hidden, outputs)};
  };

  mean = copy("mean", c.channels);
  deviation = copy("std", c.channels);
  from_grey = copy("from_grey", c.channels);
  from_rgb = copy("from_rgb", 3 * c.channels);
  frequencies = copy("frequencies", c.width / 4);
  step_codes = copy("step_codes", c.cache_length * c.width);
  thresholds = copy("thresholds", c.cache_length);

  Index side = c.retina.size, planes = c.retina.scales * c.channels;
  for (const auto& [channels, kernel, stride] : c.convs) {
    const std::string name = "encoder.convs." + std::to_string(convs.size());
    convs.push_back({side, planes, kernel, stride, linear(name, planes, channels, kernel * kernel)});
    side = convs.back().out_side();
    planes = channels;
  }
  project = linear("encoder.project", planes, c.width, side * side);
  encoder_norm = norm("encoder.norm");

  for (Index i = 0; i < c.layers; ++i) {
    const std::string name = "decoder.blocks." + std::to_string(i);
    blocks.push_back({norm(name + ".attention_norm"), norm(name + ".feedforward_norm"),
                      linear(name + ".qkv", c.width, 3 * c.width), linear(name + ".attention_out", c.width, c.width),
                      mlp(name + ".feedforward", c.feedforward, c.width)});
  }
  decoder_norm = norm("decoder.norm");
  class_head = mlp("class_head", c.head_width, c.classes);
  move_head = mlp("move_head", c.head_width, 3);
  if (c.stop_head) stop_head = mlp("stop_head", c.head_width, 1);
}

}  // namespace fixcore
