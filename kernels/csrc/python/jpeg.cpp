// The Python bindings of the JPEG index. Whatever takes time is done without the GIL.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "../sources/jpeg/index.h"

namespace py = pybind11;

namespace fixcore::jpeg {
namespace {

bool is_baseline(std::string_view file) {
  try {
    Header(reinterpret_cast<const std::uint8_t*>(file.data()), file.size());
    return true;
  } catch (const Unsupported&) {
    return false;
  }
}

std::unique_ptr<Index> build(const py::bytes& file) {  // Bytes, which no other thread can change.
  const std::string_view view = file;
  py::gil_scoped_release release;
  return std::make_unique<Index>(reinterpret_cast<const std::uint8_t*>(view.data()), view.size());
}

py::array_t<std::uint8_t> thumbnail(const Index& index) {
  py::array_t<std::uint8_t> pixels({(index.height() + 7) / 8, (index.width() + 7) / 8, index.channels()});
  std::uint8_t* out = pixels.mutable_data();
  {
    py::gil_scoped_release release;
    index.thumbnail(out);
  }
  return pixels;
}

py::tuple splice(const Index& index, int x0, int y0, int x1, int y1) {
  Splice part;
  {
    py::gil_scoped_release release;
    part = index.splice(x0, y0, x1, y1);
  }
  return py::make_tuple(py::bytes(reinterpret_cast<const char*>(part.file.data()), part.file.size()), part.x, part.y);
}

}  // namespace
}  // namespace fixcore::jpeg

PYBIND11_MODULE(_jpeg, module) {
  using namespace fixcore::jpeg;
  module.doc() = "Random access to baseline JPEG. _jpeg.pyi describes it.";
  module.def("is_baseline", &is_baseline);
  py::class_<Index>(module, "Index")
      .def(py::init(&build))
      .def_property_readonly("channels", &Index::channels)
      .def_property_readonly("nbytes", &Index::bytes_held)
      .def("thumbnail", &thumbnail)
      .def("splice", &splice);
}
