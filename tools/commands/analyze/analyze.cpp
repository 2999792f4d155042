#include <algorithm>
#include <chrono>
#include <cmath>

#include "analysis/solvers/eigenpairs.hpp"
#include "io/figures/describe/describe.hpp"
#include "io/figures/style.hpp"
#include "landscapes/core/error.hpp"
#include "tools/commands/analyze/analyze_budget.hpp"
#include "tools/options/text.hpp"
#include "tools/problem/introduction.hpp"
#include "tools/run/memory_needs.hpp"

namespace lossland {
namespace {

// Of the budget: for timing the model, and kept back for writing the report and the page.
constexpr double kTimingShare = 0.04;
constexpr double kWritingShare = 0.04;

Path page_of(Path report) { return report.replace_extension(".html"); }

// Whether the eigenvalues and the verdict are within their tolerance. Layers get few products by design.
bool has_converged(const Part& part, const Outcome& outcome) {
  const Report& report = outcome.report;
  if (part.name != "spectrum") return outcome.converged;
  const auto within = [&](double residual) {
    return residual <= report.number("tolerance") * report.number("norm");
  };
  return outcome.converged || (std::ranges::all_of(report.vector("top_residual"), within) &&
                               std::ranges::all_of(report.vector("bottom_residual"), within));
}

// The outermost pair of each end, which is all that the verdict and the eigenvector slice need.
Eigenpairs outer_pairs(const Report& report, bool converged) {
  const auto outermost = [&](const std::string& end) -> std::vector<Eigenpair> {
    if (report.array(end).size() == 0) return {};
    return {{report.array(end)[0], report.array(end + "_residual")[0],
             report.array(end + "_vectors").rows(Indices{0}).to_doubles()}};
  };
  return {.top = outermost("top"),
          .bottom = outermost("bottom"),
          .norm = report.number("norm"),
          .converged = converged};
}

class Analysis {
 public:
  explicit Analysis(const Context& context)
      : context_(context),
        problem_(context.problem()),
        parts_(affordable_parts(context.settings, problem_)) {}

  Outcome run() {
    if (!context_.output.empty()) context_.claim(page_of(context_.output));
    context_.settings.has("plan") ? follow_plan() : fit_budget();
    Outcome outcome = so_far();
    outcome.summary = introduction_ + "\n";
    for (const std::string& finding : figures::describe({{"", {.content = content(outcome)}}}).findings) {
      outcome.summary += "- " + join(figures::wrapped(figures::printable(finding), 98), "\n  ") + "\n";
    }
    return outcome;
  }

 private:
  static Report content(const Outcome& outcome) {
    return Report(outcome.report).set("model", outcome.root.group("model"));
  }

  Outcome so_far() const {
    Outcome outcome = done_;
    outcome.report.set("analyze", Report().set("plan", plan_).set("left_out", left_out_));
    return outcome;
  }

  void follow_plan() {
    std::vector<Step> steps;
    for (const std::string& text : context_.settings.texts("plan")) steps.push_back(parse_step(text, parts_));
    for (const Part& part : parts_) {
      const auto is_its = [&](const Step& step) { return step.part == part.name; };
      if (std::count_if(steps.begin(), steps.end(), is_its) > 1)
        refuse("--plan names {} twice. Give it once", part.name);
    }
    for (const Part& part : parts_) {
      const auto step =
          std::find_if(steps.begin(), steps.end(), [&](const Step& one) { return one.part == part.name; });
      if (step == steps.end() && &part != &parts_.front()) {
        left_out_.push_back(part.title + ", which is not in the plan");
      } else {
        run_step(part, step == steps.end() ? Step{part.name} : *step, context_.runner);
      }
    }
  }

  void fit_budget() {
    const Clock clock = [start = std::chrono::steady_clock::now(), used = context_.seconds_used] {
      return used + std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    };
    const double seconds = context_.settings.number("budget");
    Budget budget((1 - kWritingShare) * seconds, !context_.among_ranks,
                  measure_speeds(problem_, clock, kTimingShare * seconds), problem_.landscape()->samples(),
                  clock, context_.runner);
    for (std::size_t i = 0; i < parts_.size(); ++i) {
      const Part& part = parts_[i];
      const auto attempt = [&](const Step& step, Runner& runner) {
        run_step(part, step, runner);
        if (known_.converged && !known_.top.empty() && !known_.bottom.empty())
          budget.know_pairs(known_samples_);
      };
      try {
        if (!budget.spend(std::span(parts_).subspan(i), i == 0, attempt))
          left_out_.push_back(part.title + kNoTime);
      } catch (const InputError& error) {
        if (i == 0) throw;
        left_out_.push_back(fmt::format("{} ({})", part.title, error.what()));
      }
    }
  }

  void run_step(const Part& part, const Step& step, Runner& runner) {
    Problem problem = problem_;
    OptionValues values = part.options;
    for (const auto& [name, value] : step.sizes) {
      if (name == "samples" && problem_.is_network()) {
        const Index samples = parse_integer(value, "plan");
        if (samples < 1) refuse("--plan {}: samples must be at least 1", to_string(step));
        if (samples < problem_.landscape()->samples()) problem = problem_.with_samples(samples);
      } else {
        values.emplace_back(name, value);
      }
    }
    if (&part == &parts_.front()) introduce_model(problem);
    context_.note(fmt::format(
        "Computing {}{}.", part.title,
        problem.is_network() ? fmt::format(" on {} samples", format_count(problem.landscape()->samples()))
                             : ""));

    const Context context{.settings = context_.settings,
                          .loaded = &problem,
                          .runner = runner,
                          .output = context_.output,
                          .plan = context_.plan,
                          .among_ranks = context_.among_ranks};
    const auto publish = [&](const Outcome& partial) {
      Outcome outcome = so_far();
      outcome.report.set(part.name, partial.report);
      context_.publish(outcome);
    };
    const std::string scope =
        ++attempts_[part.name] == 1 ? part.name : fmt::format("{} {}", part.name, attempts_[part.name]);
    const Index samples = problem.landscape()->samples();
    Command command = command_named(part.command);
    command.run = [&, run = command.run](Context informed) {
      if (samples == known_samples_) informed.known_pairs = &known_;
      return run(informed);
    };
    Outcome outcome = run_part(command, context, problem, values, scope, publish);
    // On a manifold, a report's vectors are not in the coordinates that the solver uses.
    if (outcome.report.has("top_vectors") && !problem.manifold()) {
      known_ = outer_pairs(outcome.report, has_converged(part, outcome));
      known_samples_ = samples;
    }

    done_.report.set(part.name, outcome.report.set("samples", samples));
    // The root holds the directions of /slice, as in that command's own report.
    if (part.name == "slice") done_.root.merge(outcome.root);
    done_.converged = done_.converged && has_converged(part, outcome);
    plan_.push_back(to_string(step));
    if (part.name == "spectrum") note_what_is_missing(outcome.report);
    context_.publish(so_far());
  }

  void introduce_model(const Problem& problem) {
    require_finite_loss(problem);
    const Introduction introduction = introduce(problem);
    introduction_ = introduction.text.substr(0, introduction.text.find('\n'));
    done_.root.set("model", introduction.report);
    if (!introduction.warning.empty()) context_.note(introduction.warning);
  }

  void note_what_is_missing(const Report& spectrum) {
    for (const auto& [key, title] :
         {std::pair{"trace", "the trace"}, {"density", "the density"}, {"layers", "curvature by layer"}}) {
      const bool applies = key != std::string("layers") || (problem_.is_network() && !problem_.manifold());
      if (applies && !spectrum.has(key)) left_out_.push_back(title + std::string(kNoTime));
    }
  }

  static constexpr const char* kNoTime = ", for lack of time (raise --budget)";

  const Context& context_;
  const Problem& problem_;
  std::vector<Part> parts_;
  Outcome done_;
  std::string introduction_;
  Report::Texts plan_;
  Report::Texts left_out_;
  std::map<std::string, int> attempts_;
  // The latest eigenpairs, and on how many samples they were found.
  Eigenpairs known_;
  Index known_samples_ = -1;
};

void prepare_analyze(Settings& settings) {
  if (settings.has("out") && lowercase(Path(settings.text("out")).extension().string()) == ".html") {
    settings.set("out", Path(settings.text("out")).replace_extension(".h5").string());
  }
  if (settings.flag("dimension") && settings.has("manifold")) {
    refuse("--dimension trains in flat subspaces, which leave the manifold. Leave out one of the two");
  }
}

// A page that is newer than its report is left as it is: the report was only printed again.
std::string write_page(const Path& report) {
  namespace fs = std::filesystem;
  const Path page = page_of(report);
  if (!fs::exists(page) || fs::last_write_time(page) <= fs::last_write_time(report)) {
    write_file(page, render_page(figures::describe({{report.string(), read_report(report)}})));
  }
  return "Page: " + page.string() + "\n";
}

}  // namespace

Command analyze_command() {
  return {
      .name = "analyze",
      .purpose = "the whole story within a time budget, as a report and a page",
      .description =
          "Times the model, then fits samples, grids and iterations to the budget: the loss, a random\n"
          "slice, the spectrum, the verdict and a slice along eigenvectors. Writes an HDF5 report and\n"
          "an HTML page of the same name.\n\n"
          "  lossland analyze model.onnx --data data.h5\n"
          "  lossland analyze model.keras --data fashion-mnist --budget 10m --dimension",
      .on_manifolds = true,
      .options =
          {{.name = "budget",
            .type = OptionType::duration,
            .fallback = "2m",
            .help = "how long the whole command may take",
            .positive = true},
           {.name = "dimension", .type = OptionType::flag, .help = "also measure the intrinsic dimension"},
           {.name = "plan",
            .type = OptionType::texts,
            .help = "run a part at these sizes and ignore the budget, as the page's command does; repeatable",
            .placeholder = "PART:SIZE=N,..."}},
      .run = [](const Context& context) { return Analysis(context).run(); },
      .prepare = prepare_analyze,
      .after_writing = write_page,
      .composite = true,
      .introduces_itself = true};
}

}  // namespace lossland
