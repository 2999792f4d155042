#include "tools/commands/spectra/spectrum.hpp"

#include <array>
#include <cmath>

#include "tools/options/text.hpp"

namespace lossland {
namespace {

// In the order of Matrix.
const std::vector<std::string> kMatrices{"hessian", "gauss-newton", "empirical-fisher"};

SpectrumOptions options_of(const Context& context) {
  const Settings& settings = context.settings;
  const Problem& problem = context.problem();
  SpectrumOptions options{.matrix = settings.choice<Matrix>("matrix"),
                          .max_products = settings.optional_integer("max-products"),
                          .is_subset = problem.landscape()->samples() < problem.data().available() &&
                                       !settings.flag("no-sampling-error"),
                          .follows_negative_end = !settings.has("bottom")};
  EigenOptions& eigen = options.eigen = wanted_eigenpairs(settings, problem);
  eigen.max_products = options.max_products.value_or(eigen.max_products + 20 * (eigen.top + eigen.bottom));
  eigen.memory = context.plan.solver;
  eigen.seed = problem.origin().seed;
  if (settings.flag("trace")) options.trace_products = settings.integer("trace-products");
  if (settings.flag("density")) {
    options.density = {settings.integer("density-steps"), settings.integer("density-probes"),
                       settings.optional_number("margin")};
  }
  if (settings.flag("per-layer")) options.layer_products = settings.integer("layer-products");
  return options;
}

Report density_report(const Density& density) {
  Vector nodes, weights;
  Indices probes;
  for (Index i = 0; i < std::ssize(density.probes); ++i) {
    const Quadrature& probe = density.probes[i];
    nodes.insert(nodes.end(), probe.nodes.begin(), probe.nodes.end());
    weights.insert(weights.end(), probe.weights.begin(), probe.weights.end());
    probes.resize(nodes.size(), i);
  }
  scale(weights, 1 / static_cast<double>(density.probes.size()));
  Report report;
  report.set("negative_share", density.negative_share.value)
      .set("negative_share_error", density.negative_share.error);
  report.set("margin", density.margin).set("width", density.width).set("probes", std::ssize(density.probes));
  report.set("grid", density.grid, Shown::file_only).set("mean", density.mean, Shown::file_only);
  report.set("low", density.low, Shown::file_only).set("high", density.high, Shown::file_only);
  report.set("nodes", nodes, Shown::file_only).set("weights", weights, Shown::file_only);
  return report.set("node_probes", probes, Shown::file_only);
}

Report layers_report(const std::vector<LayerCurvature>& layers) {
  Report::Texts names;
  Indices parameters;
  Vector top, residual, trace, trace_error, share;
  for (const LayerCurvature& layer : layers) {
    names.push_back(layer.name);
    parameters.push_back(layer.parameters);
    top.push_back(layer.top);
    residual.push_back(layer.top_residual);
    trace.push_back(layer.trace.value);
    trace_error.push_back(layer.trace.error);
    share.push_back(layer.share);
  }
  Report report;
  report.set("names", names).set("parameters", parameters).set("top", top).set("top_residual", residual);
  return report.set("trace", trace).set("trace_error", trace_error).set("share", share);
}

void add_parts(Report& report, const Spectrum& spectrum) {
  report.set("products", spectrum.products).set("converged", spectrum.unfinished.empty());
  report.set("stable_step", spectrum.stable_step).set("gradient_curvature", spectrum.gradient_curvature);
  report.set("condition_number", spectrum.condition_number);
  if (const auto& trace = spectrum.trace) {
    report.set("trace", trace->value).set("trace_error", trace->error);
    report.set("trace_interval", Vector{trace->low, trace->high});
  }
  if (const auto& subset = spectrum.subset) {
    report.set("top_error", subset->top.error).set("bottom_error", subset->bottom.error);
    report.set("top_half", subset->top.half)
        .set("bottom_half", subset->bottom.half)
        .set("settled", subset->settled);
  }
  if (spectrum.density) report.set("density", density_report(*spectrum.density));
  if (!spectrum.layers.empty()) report.set("layers", layers_report(spectrum.layers));
}

std::string eigenvalue_table(const Spectrum& spectrum) {
  auto rows = eigenvalue_rows(spectrum.eigenpairs);
  if (rows.size() == 1) return "";
  if (!spectrum.subset) return format_table(rows);
  auto row = rows.begin();
  row->insert(row->end(), {"standard error", "on half the samples"});
  for (const SubsetEnd* end : {&spectrum.subset->top, &spectrum.subset->bottom}) {
    for (std::size_t i = 0; i < end->error.size(); ++i) {
      (++row)->push_back(fmt::format("{:.2g}", end->error[i]));
      row->push_back(i < end->half.size() ? fmt::format("{:.4g}", end->half[i]) : "-");
    }
  }
  if (spectrum.subset->settled) return format_table(rows);
  return format_table(rows) +
         fmt::format(
             "These have not settled to {:g}%: a subset inflates extreme eigenvalues. Raise --samples.\n",
             100 * kSettledShare);
}

std::string layer_table(const std::vector<LayerCurvature>& layers) {
  std::vector<std::vector<std::string>> rows{
      {"layer", "parameters", "top eigenvalue", "trace", "share of top eigenvector"}};
  for (const LayerCurvature& layer : layers) {
    rows.push_back({layer.name, format_count(layer.parameters), fmt::format("{:.4g}", layer.top),
                    fmt::format("{:.4g} +- {:.2g}", layer.trace.value, layer.trace.error),
                    std::isnan(layer.share) ? "-" : fmt::format("{:.1f}%", 100 * layer.share)});
  }
  return format_table(rows);
}

std::string summary_of(const Spectrum& spectrum, const std::string& matrix) {
  std::string text =
      fmt::format("Spectrum of the {} matrix, from {} products\n", matrix, format_count(spectrum.products));
  text += eigenvalue_table(spectrum);
  if (spectrum.stable_step)
    text += fmt::format("Largest stable step of gradient descent: {:.4g}\n", *spectrum.stable_step);
  if (spectrum.gradient_curvature)
    text += fmt::format("Curvature along the gradient: {:.4g}\n", *spectrum.gradient_curvature);
  if (spectrum.condition_number)
    text += fmt::format("Condition number: {:.4g}\n", *spectrum.condition_number);
  if (const auto& trace = spectrum.trace) {
    text += trace->error == 0 ? fmt::format("Trace: {:.6g}\n", trace->value)
                              : fmt::format("Trace: {:.6g} +- {:.4g} (95% interval {:.6g} to {:.6g})\n",
                                            trace->value, trace->error, trace->low, trace->high);
  }
  if (const auto& density = spectrum.density) {
    text += fmt::format("Eigenvalues below -{:.2g}: {:.3g}% +- {:.2g}%\n", density->margin,
                        100 * density->negative_share.value, 100 * density->negative_share.error);
  }
  if (!spectrum.layers.empty()) text += layer_table(spectrum.layers);
  return text;
}

std::string advice(const std::string& part, const Spectrum& spectrum, const SpectrumOptions& options) {
  if (part == "layers" && !options.max_products) return "Raise --layer-products";
  // The eigensolver stops early only when more steps would not help.
  if (part == "eigenvalues" && spectrum.eigenpairs.products < options.eigen.max_products - 1) {
    return "Rounding limits the residual: raise --tolerance, or use --precision float64";
  }
  return "Raise --max-products";
}

Outcome spectrum(const Context& context) {
  const Problem& problem = context.problem();
  const SpectrumOptions options = options_of(context);
  if (options.matrix != Matrix::hessian && !problem.is_network()) {
    refuse("--matrix {} needs a model and data; a formula has only its Hessian",
           context.settings.text("matrix"));
  }
  const FreeProblem free(problem);
  return spectrum_outcome(measure_spectrum(free.landscape(), free.point(), options, context.runner), options,
                          free);
}

// An option of a part asks for that part.
void prepare(Settings& settings) {
  for (const auto& [option, part] : {std::pair{"density-steps", "density"},
                                     {"density-probes", "density"},
                                     {"margin", "density"},
                                     {"trace-products", "trace"},
                                     {"layer-products", "per-layer"}}) {
    if (settings.given(option) && !settings.given(part)) settings.set(part, "true");
  }
  if (settings.flag("per-layer") && settings.has("manifold") && settings.text("manifold") != "euclidean") {
    refuse("--per-layer cannot be used with --manifold, whose directions mix the layers");
  }
  const bool has_part = settings.flag("density") || settings.flag("trace") || settings.flag("per-layer");
  const bool no_bottom =
      settings.has("bottom") ? settings.integer("bottom") == 0 : settings.text("matrix") != "hessian";
  if (settings.optional_integer("top") == 0 && no_bottom && !has_part) {
    refuse("--top 0 with --bottom 0 asks for nothing. Raise one, or add --density, --trace or --per-layer");
  }
}

}  // namespace

Outcome spectrum_outcome(Spectrum spectrum, const SpectrumOptions& options, const FreeProblem& free) {
  constexpr std::array kNames{"Hessian", "Gauss-Newton", "empirical Fisher"};
  Outcome outcome{.summary = summary_of(spectrum, kNames.at(static_cast<std::size_t>(options.matrix))),
                  .converged = spectrum.unfinished.empty()};
  for (const std::string& part : spectrum.unfinished) {
    outcome.summary += fmt::format("Not converged: {}. {}.\n", part, advice(part, spectrum, options));
  }
  outcome.report.set("matrix", kMatrices.at(static_cast<std::size_t>(options.matrix)))
      .set("tolerance", options.eigen.tolerance);
  outcome.report.merge(take_eigenpairs(spectrum.eigenpairs, free));
  add_parts(outcome.report, spectrum);
  return outcome;
}

Command spectrum_command() {
  return {
      .name = "spectrum",
      .purpose = "eigenvalues, density and trace of the Hessian, with their errors",
      .description =
          "Finds the largest and smallest eigenvalues of a curvature matrix from its products with vectors.\n"
          "Each comes with its residual, which bounds its error.\n\n"
          "  lossland spectrum model.onnx --data data.h5 --top 5 --bottom 2\n"
          "  lossland spectrum model.onnx --data data.h5 --samples 4000 --density --trace --per-layer",
      .on_manifolds = true,
      .options =
          {count_option("top", "", "largest eigenvalues (default 5; 1 above 10 million parameters)", 0,
                        kMaxPairs),
           count_option(
               "bottom", "",
               "smallest eigenvalues (default 2; 0 above 10 million parameters or for another --matrix)", 0,
               kMaxPairs),
           {.name = "matrix", .fallback = "hessian", .help = "the curvature matrix", .choices = kMatrices},
           tolerance_option(),
           count_option("max-products", "", "most matrix-vector products, for all parts together", 2,
                        kMaxProducts),
           {.name = "trace", .type = OptionType::flag, .help = "estimate the trace, by Hutch++"},
           count_option("trace-products", "90", "products for the trace", kLeastTraceProducts, kMaxProducts),
           {.name = "density", .type = OptionType::flag, .help = "estimate the density of all eigenvalues"},
           count_option("density-steps", "80", "Lanczos steps for each probe of the density", 2, 2000),
           count_option("density-probes", "10", "random probes of the density", 2, 10'000),
           {.name = "margin",
            .type = OptionType::number,
            .help = "count eigenvalues below minus this as negative (default: what the steps resolve)",
            .least = 0},
           {.name = "per-layer",
            .type = OptionType::flag,
            .help = "each layer's top eigenvalue, trace and share of the top eigenvector"},
           count_option("layer-products", "200", "most products for each layer", kLeastLayerProducts,
                        kMaxProducts),
           {.name = "no-sampling-error",
            .type = OptionType::flag,
            .help = "with --samples, skip the standard errors and the run on half the subset"}},
      .run = spectrum,
      .prepare = prepare,
      .splits_samples = [](const Settings&) { return true; }};
}

}  // namespace lossland
