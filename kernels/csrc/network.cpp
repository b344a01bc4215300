#include "network.h"

#include <stdexcept>

namespace fixcore {

Config::Config(const Numbers& numbers) {
  const auto within = [&](const std::string& name, Index low, Index high) {
    const Index value = numbers(name);
    if (value < low || value > high) throw std::invalid_argument("the config's " + name + " is out of range");
    return value;
  };
  const auto size = [&](const std::string& name) { return within(name, 1, 16384); };
  const auto layers_named = [&](const std::string& name) {
    std::vector<Conv> found(within(name, 0, 1024));
    for (std::size_t i = 0; i < found.size(); ++i) {
      const std::string key = name + "." + std::to_string(i);
      found[i] = {size(key + ".channels"), within(key + ".kernel", 1, 1024), within(key + ".stride", 1, 1024)};
    }
    return found;
  };
  retina = {within("size", 1, 1024), within("scales", 1, 8)};
  encoder = Encoder(within("encoder", 0, 1));
  core = Core(within("core", 0, 2));
  action = Action(within("action", 0, 2));
  convs = layers_named("convs");
  overview_convs = layers_named("overview_convs");
  channels = within("channels", 1, 3);
  classes = within("classes", 1, 1 << 20);
  glimpse_width = size("glimpse_width");
  width = size("width");
  layers = size("layers");
  heads = size("heads");
  feedforward = size("feedforward");
  head_width = within("head_width", 0, 16384);
  frequencies = within("frequencies", 0, width / 4);
  cache_length = size("cache_length");
  overview_pool = within("overview_pool", 1, 256);
  relative_positions = numbers("relative_positions");
  relative_moves = numbers("relative_moves");
  clamp = numbers("clamp");
  stop_head = numbers("stop_head");
}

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
    if (!hidden) return Mlp{{}, linear(name + ".out", c.width, outputs)};
    return Mlp{linear(name + ".hidden", c.width, hidden), linear(name + ".out", hidden, outputs)};
  };

  max_move = *tensors("max_move", 1);
  visit_cost = *tensors("visit_cost", 1);
  start = {tensors("start", 2)[0], tensors("start", 2)[1]};
  mean = copy("mean", c.channels);
  deviation = copy("std", c.channels);
  from_grey = copy("from_grey", c.channels);
  from_rgb = copy("from_rgb", 3 * c.channels);
  frequencies = copy("frequencies", c.frequencies);
  step_codes = copy("step_codes", c.cache_length * c.width);
  thresholds = copy("thresholds", c.cache_length);

  Index side = c.retina.size, planes = c.retina.scales * c.channels;
  if (c.encoder == Config::Encoder::ram) {
    what = linear("encoder.what", planes, c.glimpse_width, side * side);
    where = linear("encoder.where", 2, c.glimpse_width);
    join = linear("encoder.join", 2 * c.glimpse_width, c.width);
  } else {
    for (const auto& [channels, kernel, stride] : c.convs) {
      if (kernel > side) throw std::invalid_argument("a convolution is wider than its input");
      const std::string name = "encoder.convs." + std::to_string(convs.size());
      convs.push_back({planes, kernel, stride, linear(name, planes, channels, kernel * kernel)});
      side = convs.back().out_side(side);
      planes = channels;
    }
    project = linear("encoder.project", planes, c.width, side * side);
    encoder_norm = norm("encoder.norm");
  }

  if (c.core == Config::Core::transformer) {
    for (Index i = 0; i < c.layers; ++i) {
      const std::string name = "decoder.blocks." + std::to_string(i);
      blocks.push_back({norm(name + ".attention_norm"), norm(name + ".feedforward_norm"),
                        linear(name + ".qkv", c.width, 3 * c.width), linear(name + ".attention_out", c.width, c.width),
                        mlp(name + ".feedforward", c.feedforward, c.width)});
    }
    decoder_norm = norm("decoder.norm");
  } else {
    const Index gates = (c.core == Config::Core::lstm ? 4 : 1) * c.width;
    from_token = linear("decoder.from_token", c.width, gates);
    from_state = linear("decoder.from_state", c.width, gates);
  }

  class_head = mlp("class_head", c.head_width, c.classes);
  if (c.stop_head) stop_head = mlp("stop_head", c.head_width, 1);
  if (c.action != Config::Action::overview) {
    move_head = mlp("move_head", c.head_width, c.action == Config::Action::polar ? 3 : 2);
    return;
  }
  planes = c.channels;
  for (const auto& [channels, kernel, stride] : c.overview_convs) {
    if (kernel % 2 == 0) throw std::invalid_argument("an overview's kernels must be odd");
    const std::string name = "overview.convs." + std::to_string(overview.size());
    overview.push_back({planes, kernel, stride, linear(name, planes, channels, kernel * kernel)});
    planes = channels;
  }
  overview.push_back({planes, 1, 1, linear("overview.out", planes, 3)});
}

void Network::recolour(const float* in, Index count, Index channels, Index step, Index channel_step, Index colour,
                       float* out, Index out_step) const {
  const float offset = mean[colour], gain = 1 / deviation[colour];
  if (channels == 1) {
    const float share = from_grey[colour];
    for (Index i = 0; i < count; ++i) out[i * out_step] = (in[i * step] * share - offset) * gain;
    return;
  }
  const float* mix = from_rgb.data() + colour;
  const float red = mix[0], green = mix[config.channels], blue = mix[2 * config.channels];
  for (Index i = 0; i < count; ++i, in += step) {
    out[i * out_step] = (in[0] * red + in[channel_step] * green + in[2 * channel_step] * blue - offset) * gain;
  }
}

}  // namespace fixcore
