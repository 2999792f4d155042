// Lets the PyTorch engine ask what the loss is.
#include "landscapes/networks/objective/loss_choice.hpp"

#include <nanobind/stl/function.h>

#include <algorithm>

#include "io/models/model_file.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/networks/objective/losses.hpp"
#include "tools/python/binding.hpp"

namespace lossland::python {
namespace {

LossChoice choose(Shape output_shape, int output_kind, std::optional<Index> class_axis, const Dataset& data,
                  const std::optional<std::string>& name) {
  std::optional<LossKind> given;
  if (name) given = static_cast<LossKind>(std::ranges::find(kLossNames, *name) - kLossNames.begin());
  if (!data.targets) refuse("{} has no targets", data.source);
  return choose_loss({std::move(output_shape), static_cast<OutputKind>(output_kind), class_axis},
                     data.targets->sample_shape(), data, given);
}

}  // namespace

void bind_loss_choice(nb::module_& module) {
  nb::class_<LossChoice>(module, "LossChoice")
      .def_prop_ro("kind",
                   [](const LossChoice& choice) { return kLossNames.at(static_cast<int>(choice.kind)); })
      .def_ro("has_labels", &LossChoice::has_labels)
      .def_ro("class_axis", &LossChoice::class_axis)
      .def_ro("reads_probabilities", &LossChoice::reads_probabilities)
      .def_ro("classes", &LossChoice::classes)
      .def_prop_ro("counts", [](const LossChoice& choice) { return to_numpy(choice.counts); });
  module.attr("loss_names") = kLossNames;
  module.attr("ignored_label") = static_cast<Index>(losses::kIgnoredLabel);
  module.def("choose_loss", &choose, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none());
  module.def("refuse_mse_of_logits", &refuse_mse_of_logits);
}

}  // namespace lossland::python
