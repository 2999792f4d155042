#include "tools/commands/spectra/curvature.hpp"

namespace lossland {
namespace {

// One vector is freed as the next is copied, since together they can fill the memory.
Array take_vectors(std::vector<Eigenpair>& pairs, const FreeProblem& problem) {
  const Index size = problem.parameters().size();
  if (pairs.size() == 1) return {{1, size}, problem.in_parameters(std::move(pairs[0].vector))};
  Vector rows;
  rows.reserve(pairs.size() * size);
  for (Eigenpair& pair : pairs) {
    const Vector vector = problem.in_parameters(std::move(pair.vector));
    rows.insert(rows.end(), vector.begin(), vector.end());
  }
  return {{std::ssize(pairs), size}, std::move(rows)};
}

Vector residuals_of(const std::vector<Eigenpair>& pairs) {
  Vector residuals;
  for (const Eigenpair& pair : pairs) residuals.push_back(pair.residual);
  return residuals;
}

}  // namespace

FreeProblem::FreeProblem(Problem problem) : problem_(std::move(problem)) {
  if (problem_.manifold()) chart_ = problem_.chart(problem_.landscape());
}

EigenOptions wanted_eigenpairs(const Settings& settings, const Problem& problem) {
  const bool huge = problem.layout().size() > kHugeModel;
  // The other matrices have no negative eigenvalue, and their many zeros are slow to converge.
  const bool one_end = huge || settings.choice<Matrix>("matrix") != Matrix::hessian;
  return {.top = settings.optional_integer("top").value_or(huge ? 1 : kUsualTop),
          .bottom = settings.optional_integer("bottom").value_or(one_end ? 0 : kUsualBottom),
          .tolerance = settings.optional_number("tolerance")
                           .value_or(default_eigen_tolerance(problem.landscape()->precision()))};
}

Option count_option(std::string name, std::optional<Index> fallback, std::string help, Index least,
                    Index most) {
  return {.name = std::move(name),
          .type = OptionType::integer,
          .fallback = fallback ? std::to_string(*fallback) : "",
          .help = std::move(help),
          .least = least,
          .most = most};
}

Option tolerance_option() {
  return {.name = "tolerance",
          .type = OptionType::number,
          .help = fmt::format(
              "residual of an eigenpair, as a share of the matrix's norm (default {:g} in float32, "
              "{:g} in float64)",
              default_eigen_tolerance(Precision::float32), default_eigen_tolerance(Precision::float64)),
          .least = 1e-14,
          .most = 0.1};
}

Report take_eigenpairs(Eigenpairs& pairs, const FreeProblem& problem) {
  Report report;
  report.set("top", values_of(pairs.top)).set("bottom", values_of(pairs.bottom));
  report.set("top_residual", residuals_of(pairs.top)).set("bottom_residual", residuals_of(pairs.bottom));
  report.set("norm", pairs.norm);
  if (!pairs.all.empty()) report.set("eigenvalues", pairs.all);
  report.set("top_vectors", take_vectors(pairs.top, problem), Shown::file_only);
  report.set("bottom_vectors", take_vectors(pairs.bottom, problem), Shown::file_only);

  Report::Texts names, shapes;
  Indices offsets;
  for (const Parameter& tensor : problem.parameters().tensors()) {
    names.push_back(tensor.name);
    shapes.push_back(to_string(tensor.shape));
    offsets.push_back(tensor.offset);
  }
  report.set("tensor_shapes", shapes, Shown::file_only);
  return report.set("tensors", names, Shown::file_only).set("tensor_offsets", offsets, Shown::file_only);
}

}  // namespace lossland
