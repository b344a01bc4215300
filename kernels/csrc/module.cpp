// The Python bindings. Shapes are checked here, so that the code behind can trust them.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "engine.h"

namespace py = pybind11;
using namespace py::literals;

namespace fixcore {
namespace {

using Floats = py::array_t<float, py::array::c_style | py::array::forcecast | py::detail::npy_api::NPY_ARRAY_ALIGNED_>;

using Shape = std::vector<Index>;

Floats matrix(const void* floats, Index rows, Index columns) {
  Floats result(Shape{rows, columns});
  std::memcpy(result.mutable_data(), floats, rows * columns * sizeof(float));
  return result;
}

void expect(bool condition, const char* message) {
  if (!condition) throw py::value_error(message);
}

PixelType pixel_type(const py::array& pixels) {
  if (py::isinstance<py::array_t<std::uint8_t>>(pixels)) return PixelType::u8;
  if (py::isinstance<py::array_t<std::uint16_t>>(pixels)) return PixelType::u16;
  if (py::isinstance<py::array_t<float>>(pixels)) return PixelType::f32;
  expect(py::isinstance<py::array_t<double>>(pixels), "pixels must be uint8, uint16, float32 or float64");
  return PixelType::f64;
}

Images view(const py::array& pixels, bool batched = true) {
  expect(pixels.ndim() == 3 + batched, batched ? "pixels must be (N, H, W, C)" : "pixels must be (H, W, C)");
  const auto *shape = pixels.shape() + batched, *strides = pixels.strides() + batched;
  return {static_cast<const char*>(pixels.data()), pixel_type(pixels),
          batched ? shape[-1] : 1, shape[0], shape[1], shape[2],
          batched ? strides[-1] : 0, strides[0], strides[1], strides[2]};
}

const Ops& ops_named(const std::string& name) {
  for (const Ops& ops : available_ops()) {
    if (name.empty() || name == ops.name) return ops;
  }
  throw py::value_error("this processor has no instruction set " + name);
}

Floats crop_batch(const py::array& pixels, const Floats& centers, Index size, Index scales, const std::string& set) {
  const Ops& ops = ops_named(set);
  const Images images = view(pixels);
  expect(centers.ndim() == 3 && centers.shape(0) == images.count && centers.shape(2) == 2, "centers must be (N, T, 2)");
  expect(size >= 1 && size <= 4096 && scales >= 1 && scales <= 8, "size must be 1 to 4096, and scales 1 to 8");
  const Index each = centers.shape(1);
  Floats memory(images.count * each * scales * images.channels * size * size + kWidest);
  const auto* points = reinterpret_cast<const Point*>(centers.data());
  float* out = memory.mutable_data();
  {
    py::gil_scoped_release release;
    ops.crop(images, 0, images.count, points, each, {size, scales}, out);
  }
  return Floats(Shape{images.count, each, scales, images.channels, size, size}, out, memory);
}

Config read_config(const py::object& source) {
  const auto number = [](py::handle owner, const char* key) {
    const auto value = owner.attr(key).cast<Index>();
    expect(value >= 1 && value <= 16384, "the config holds a size that is out of range");
    return value;
  };
  Config c;
  c.retina = {number(source, "size"), number(source, "scales")};
  for (py::handle conv : source.attr("convs")) {
    c.convs.push_back({number(conv, "channels"), number(conv, "kernel"), number(conv, "stride")});
  }
  c.channels = number(source, "channels");
  c.classes = static_cast<Index>(py::len(source.attr("classes")));
  c.width = number(source, "width");
  c.layers = number(source, "layers");
  c.heads = number(source, "heads");
  c.feedforward = number(source, "feedforward");
  c.head_width = number(source, "head_width");
  c.cache_length = number(source, "cache_length");
  c.relative_positions = source.attr("position_unit").cast<std::string>() == "image";
  c.relative_moves = source.attr("move_unit").cast<std::string>() == "image";
  c.clamp = source.attr("clamp").cast<bool>();
  c.max_move = source.attr("max_move").cast<float>();
  c.stop_head = source.attr("stop_head").cast<bool>();
  std::tie(c.start.x, c.start.y) = source.attr("start").cast<std::pair<float, float>>();
  return c;
}

class Engine {
 public:
  Engine(const py::object& config, const std::map<std::string, Floats>& tensors, const std::string& instruction_set)
      : ops_(ops_named(instruction_set)), network_(read_config(config), [&](const std::string& name, Index count) {
          const auto found = tensors.find(name);
          if (found == tensors.end() || found->second.size() != count) {
            throw py::value_error("tensor " + name + " is missing or has the wrong size");
          }
          return found->second.data();
        }) {}

  py::tuple run(const py::array& pixels, const Floats& starts, Index fixations, float threshold, Index threads) const {
    const Request request = checked(view(pixels), starts, fixations, threshold);
    const Index count = request.images.count, classes = network_.config.classes;
    Floats probs(Shape{count, classes}), path(Shape{count, fixations, 2}), beliefs(Shape{count, fixations, classes});
    py::array_t<Index> steps(count), reasons(count);
    const Episodes out{probs.mutable_data(), steps.mutable_data(), reinterpret_cast<Point*>(path.mutable_data()),
                       beliefs.mutable_data(), reinterpret_cast<StopReason*>(reasons.mutable_data())};
    {
      py::gil_scoped_release release;
      fixcore::run(network_, ops_, request, out, threads);
    }
    return py::make_tuple(probs, steps, path, beliefs, reasons);
  }

  py::tuple run_one(const py::array& pixels, const Floats& start, Index fixations, float threshold) const {
    const Request request = checked(view(pixels, false), start, fixations, threshold);
    const Index classes = network_.config.classes;
    std::vector<float> beliefs((fixations + 1) * classes);  // The last row takes the final probabilities.
    std::vector<Point> path(fixations);
    Index steps;
    StopReason reason;
    {
      py::gil_scoped_release release;
      const Episodes out{&beliefs[fixations * classes], &steps, path.data(), beliefs.data(), &reason};
      fixcore::run(network_, ops_, request, out, 1);
    }
    return py::make_tuple(matrix(beliefs.data(), steps, classes), matrix(path.data(), steps, 2), Index(reason));
  }

 private:
  Request checked(const Images& images, const Floats& starts, Index fixations, float threshold) const {
    expect(images.channels == 1 || images.channels == 3, "pixels must have 1 or 3 channels");
    expect(starts.ndim() == 2 && starts.shape(0) == images.count && starts.shape(1) == 2, "starts must be (N, 2)");
    expect(fixations >= 1 && fixations <= network_.config.cache_length, "fixations must be 1 to the cache length");
    return {images, reinterpret_cast<const Point*>(starts.data()), fixations, threshold};
  }

  const Ops ops_;
  const Network network_;
};

}  // namespace
}  // namespace fixcore

PYBIND11_MODULE(_native, module) {
  using namespace fixcore;
  module.doc() = "The C++ crop and engine. _native.pyi describes them.";
  module.def("crop", &crop_batch, "pixels"_a, "centers"_a, "size"_a, "scales"_a, "instruction_set"_a = "");
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const Ops& ops : available_ops()) names.emplace_back(ops.name);
    return names;
  });
  py::class_<Engine>(module, "Engine")
      .def(py::init<const py::object&, const std::map<std::string, Floats>&, const std::string&>(), "config"_a,
           "tensors"_a, "instruction_set"_a)
      .def("run", &Engine::run, "pixels"_a, "starts"_a, "fixations"_a, "threshold"_a, "threads"_a)
      .def("run_one", &Engine::run_one);
}
