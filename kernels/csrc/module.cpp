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
  const py::dtype type = pixels.dtype();
  const char kind = type.kind(), order = type.byteorder();
  const bool swapped = order == (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '>' : '<');
  const Index size = type.itemsize();
  if (kind == 'u' && size == 1) return PixelType::u8;
  if (kind == 'u' && size == 2) return swapped ? PixelType::u16_swapped : PixelType::u16;
  if (kind == 'f' && size == 2) return swapped ? PixelType::f16_swapped : PixelType::f16;
  if (kind == 'f' && size == 4) return swapped ? PixelType::f32_swapped : PixelType::f32;
  if (kind == 'f' && size == 8) return swapped ? PixelType::f64_swapped : PixelType::f64;
  expect(kind == 'b', "pixels must be bool, uint8, uint16, float16, float32 or float64");
  return PixelType::bit;
}

Images view(const py::array& pixels, bool batched = true) {
  expect(pixels.ndim() == 3 + batched, batched ? "pixels must be (N, H, W, C)" : "pixels must be (H, W, C)");
  const auto *shape = pixels.shape() + batched, *strides = pixels.strides() + batched;
  expect(shape[0] && shape[1] && shape[2], "an image must have pixels");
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

bool is_edge(const std::string& padding_mode) {
  expect(padding_mode == "zeros" || padding_mode == "edge", "padding_mode must be zeros or edge");
  return padding_mode == "edge";
}

Floats crop_batch(const py::array& pixels, const Floats& centers, Index size, Index scales, Index pool,
                  const std::string& padding_mode, const std::string& set) {
  const Ops& ops = ops_named(set);
  const Images images = view(pixels);
  expect(centers.ndim() == 3 && centers.shape(0) == images.count && centers.shape(2) == 2, "centers must be (N, T, 2)");
  expect(size >= 1 && size <= 4096 && scales >= 1 && scales <= 8, "size must be 1 to 4096, and scales 1 to 8");
  expect(pool >= 1 && pool <= 256 >> (scales - 1), "the widest block must be 1 to 256");
  const Retina retina{size, scales, pool, is_edge(padding_mode)};
  const Index each = centers.shape(1);
  Floats memory(images.count * each * scales * images.channels * size * size + kWidest);
  const auto* points = reinterpret_cast<const Point*>(centers.data());
  float* out = memory.mutable_data();
  {
    py::gil_scoped_release release;
    ops.crop(images, 0, images.count, points, each, retina, out);
  }
  return Floats(Shape{images.count, each, scales, images.channels, size, size}, out, memory);
}

Floats pool_batch(const py::array& pixels, Index block, const std::string& padding_mode, const std::string& set) {
  const Ops& ops = ops_named(set);
  const Images images = view(pixels);
  expect(block >= 1 && block <= 256, "block must be 1 to 256");
  const Index rows = blocks_in(images.height, block), columns = blocks_in(images.width, block);
  const bool edge = is_edge(padding_mode);
  Floats means(Shape{images.count, rows, columns, images.channels});
  float* out = means.mutable_data();
  {
    py::gil_scoped_release release;
    for (Index i = 0; i < images.count; ++i) ops.pool(images, i, block, out + i * rows * columns * images.channels);
    const auto gain = [&](Index i, Index extent) { return float(block) / float(std::min(block, extent - i * block)); };
    for (Index row = 0; edge && row < images.count * rows; ++row) {
      for (Index x = row % rows + 1 < rows ? columns - 1 : 0; x < columns; ++x) {
        const float factor = gain(row % rows, images.height) * gain(x, images.width);
        for (Index c = 0; c < images.channels; ++c) out[(row * columns + x) * images.channels + c] *= factor;
      }
    }
  }
  return means;
}

using Numbers = std::map<std::string, Index>;
using Arrays = std::map<std::string, Floats>;

Network read_network(const Numbers& numbers, const Arrays& tensors) {
  const Config config([&](const std::string& name) { return numbers.count(name) ? numbers.at(name) : -1; });
  return Network(config, [&](const std::string& name, Index count) {
    const auto found = tensors.find(name);
    if (found == tensors.end() || found->second.size() != count) {
      throw py::value_error("tensor " + name + " is missing or has the wrong size");
    }
    return found->second.data();
  });
}

class Engine {
 public:
  Engine(const Numbers& numbers, const Arrays& tensors, const std::string& instruction_set)
      : ops_(ops_named(instruction_set)), network_(read_network(numbers, tensors)) {}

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
  friend class BoundStream;

  Request checked(const Images& images, const Floats& starts, Index fixations, float threshold) const {
    expect(images.channels == 1 || images.channels == 3, "pixels must have 1 or 3 channels");
    expect(starts.ndim() == 2 && starts.shape(0) == images.count && starts.shape(1) == 2, "starts must be (N, 2)");
    expect(fixations >= 1 && fixations <= network_.config.cache_length, "fixations must be 1 to the cache length");
    return {images, reinterpret_cast<const Point*>(starts.data()), fixations, threshold};
  }

  const Ops ops_;
  const Network network_;
};

class BoundStream {
 public:
  explicit BoundStream(const Engine& engine) : engine_(engine) {
    const Config& config = engine.network_.config;
    stream_.state.resize(config.state_size(config.cache_length));
  }

  // It keeps the GIL, so that two threads cannot step one stream at once.
  py::tuple step(const py::array& pixels, const Floats& at) {
    const Config& config = engine_.network_.config;
    const Images image = view(pixels, false);
    expect(image.channels == 1 || image.channels == 3, "pixels must have 1 or 3 channels");
    expect(config.core != Config::Core::transformer || stream_.step < config.cache_length, "the cache is full");
    expect(at.size() == 2, "the centre must be (x, y)");
    stream_.center = {at.data()[0], at.data()[1]};
    Floats belief(config.classes);
    const Point center = advance(engine_.network_, engine_.ops_, image, stream_, belief.mutable_data());
    return py::make_tuple(belief, Floats(2, &center.x), Floats(2, &stream_.center.x));
  }

 private:
  const Engine& engine_;
  Stream stream_;
};

}  // namespace
}  // namespace fixcore

PYBIND11_MODULE(_native, module) {
  using namespace fixcore;
  module.doc() = "The C++ crop and engine. _native.pyi describes them.";
  module.def("crop", &crop_batch, "pixels"_a, "centers"_a, "size"_a, "scales"_a, "pool"_a = 1,
             "padding_mode"_a = "zeros", "instruction_set"_a = "");
  module.def("pool", &pool_batch, "pixels"_a, "block"_a, "padding_mode"_a = "zeros", "instruction_set"_a = "");
  module.def("brightness", [](const py::array& pixels) { return brightness(view(pixels, false)); });
  module.def("instruction_sets", [] {
    std::vector<std::string> names;
    for (const Ops& ops : available_ops()) names.emplace_back(ops.name);
    return names;
  });
  py::class_<Engine>(module, "Engine")
      .def(py::init<const Numbers&, const Arrays&, const std::string&>(), "numbers"_a, "tensors"_a, "instruction_set"_a)
      .def("run", &Engine::run, "pixels"_a, "starts"_a, "fixations"_a, "threshold"_a, "threads"_a)
      .def("run_one", &Engine::run_one);
  py::class_<BoundStream>(module, "Stream")
      .def(py::init<const Engine&>(), py::keep_alive<1, 2>())
      .def("step", &BoundStream::step);
}
