#include "tools/commands/spectra/curvature.hpp"

#include <cmath>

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
  // Above this, each further eigenvector takes minutes and hundreds of megabytes, so it must be asked for.
  constexpr Index kHugeModel = 10'000'000;
  const bool huge = problem.layout().size() > kHugeModel;
  // The other matrices have no negative eigenvalue, and their many zeros are slow to converge.
  const bool one_end = huge || settings.choice<Matrix>("matrix") != Matrix::hessian;
  return {.top = settings.optional_integer("top").value_or(huge ? 1 : 5),
          .bottom = settings.optional_integer("bottom").value_or(one_end ? 0 : 2),
          .tolerance = settings.optional_number("tolerance")
                           .value_or(default_eigen_tolerance(problem.landscape()->precision()))};
}

Option count_option(const char* name, const char* fallback, const char* help, Index least, Index most) {
  return {.name = name,
          .type = OptionType::integer,
          .fallback = fallback,
          .help = help,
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

std::vector<std::vector<std::string>> eigenvalue_rows(const Eigenpairs& pairs) {
  std::vector<std::vector<std::string>> rows{{"", "eigenvalue", "residual"}};
  const auto add = [&](const char* end, const std::vector<Eigenpair>& list) {
    for (std::size_t i = 0; i < list.size(); ++i) {
      rows.push_back({fmt::format("{} {}", end, i + 1), fmt::format("{:.6g}", list[i].value),
                      fmt::format("{:.1e}", list[i].residual)});
    }
  };
  add("top", pairs.top);
  add("bottom", pairs.bottom);
  return rows;
}

std::string format_vector(ConstSpan vector) {
  const double rounding = 1e-14 * norm(vector);
  std::string text;
  for (const double entry : vector) {
    text += fmt::format("{}{:.6g}", text.empty() ? "" : ", ", std::abs(entry) <= rounding ? 0 : entry);
  }
  return "(" + text + ")";
}

}  // namespace lossland
