// The bindings of what every backend shares: whether an image is familiar, and which classes are the answer.
#include "../core/decision.h"
#include "arrays.h"

namespace fixcore {
namespace {

Fault judge(const Checks& checks, py::handle frame) {
  const FrameSource source(frame);
  std::optional<py::gil_scoped_release> release;
  if (checks.has_camera_tests()) release.emplace();  // They read every pixel.
  return fault_in(source.judged_by(checks));
}

std::vector<Fault> judge_batch(const Checks& checks, const py::array& pixels) {
  const Images images = with_colours(view(pixels));
  py::gil_scoped_release release;
  std::vector<Fault> faults;
  for (Index image = 0; image < images.count; ++image) faults.push_back(fault_in(checks.judge(images, image)));
  return faults;
}

std::vector<Fault> judge_camera(const Checks& checks, Pair size, const Floats& statistics) {
  expect(statistics.ndim() == 2 && statistics.shape(1) == CameraStatistics::kCount, "statistics must be (N, 131)");
  const auto* each = reinterpret_cast<const CameraStatistics*>(statistics.data());
  std::vector<Fault> faults;
  for (Index image = 0; image < statistics.shape(0); ++image) {
    faults.push_back(fault_in(checks.judge_camera(size_of(size), each[image])));
  }
  return faults;
}

Fault judge_grid(const Checks& checks, Pair size, double brightness, bool blank) {
  return fault_in(checks.judge_grid(size_of(size), brightness, blank));
}

py::array_t<Index> best_classes(const Floats& probs, bool multilabel, Index background) {
  expect(probs.ndim() == 2 && probs.shape(1) >= 1, "probs must be (N, classes)");
  py::array_t<Index> best(probs.shape(0));
  for (Index i = 0; i < probs.shape(0); ++i) {
    best.mutable_at(i) = best_class(probs.data(i), probs.shape(1), multilabel, background);
  }
  return best;
}

}  // namespace

void bind_verdicts(py::module_& module) {
  py::class_<Verdict>(module, "Verdict")
      .def_property_readonly("size", [](const Verdict& self) { return Pair{self.size.width, self.size.height}; })
      .def_readonly("odd_size", &Verdict::odd_size)
      .def_readonly("odd_light", &Verdict::odd_light)
      .def_readonly("blank", &Verdict::blank)
      .def_readonly("failed_test", &Verdict::failed_test)
      .def_readonly("brightness", &Verdict::brightness);
  py::class_<Checks>(module, "Checks")
      .def(py::init([](std::string_view plan) { return Checks(Plan(plan)); }))
      .def_readonly("flat", &Checks::flat)
      .def("ranges", &Checks::ranges)
      .def("is_lit", &Checks::is_lit)
      .def("has_detail", [](const Checks& checks, Pair original, Pair scaled) {
        return checks.has_detail(size_of(original), size_of(scaled));
      })
      .def("judge", &judge)
      .def("judge_batch", &judge_batch)
      .def("judge_camera", &judge_camera)
      .def("judge_grid", &judge_grid);
  module.attr("PRESENT") = kPresent;
  module.def("best_class", [](const Floats& probs, bool multilabel, Index background) {
    expect(probs.size() >= 1, "probs must hold a class");
    return best_class(probs.data(), probs.size(), multilabel, background);
  });
  module.def("best_classes", &best_classes);
  module.def("present_classes", [](const Floats& probs, Index background) {
    return present_classes(probs.data(), probs.size(), background);
  });
}

}  // namespace fixcore
