#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/commands/command.hpp"

// What `analyze` runs, what that costs, and the sizes that fit a given time. Reads no clock.
namespace lossland {

// Seconds for one call on some samples.
struct Rate {
  double fixed = 0;
  double per_sample = 0;
};

struct Speeds {
  Rate point;
  Rate gradient;
  Rate product;
};

// One way to run a part.
struct Effort {
  OptionValues sizes;
  // Typical numbers of slice points, gradients and Hessian products.
  double points = 0;
  double gradients = 0;
  double products = 0;
  // With fewer, the next effort is the better use of the time.
  Index fewest_samples = 1;

  double seconds(const Speeds& speeds, Index samples) const;
};

struct Part {
  // Its group in the report, and its name in --plan.
  std::string name;
  std::string command;
  // "the random slice"
  std::string title;
  // Of the budget, relative to the other parts.
  double share = 1;
  OptionValues options;
  // The richest first.
  std::vector<Effort> efforts;
  // Such parts describe one Hessian, so none takes more samples than the one before it.
  bool uses_hessian = false;
};

// In the order in which they run.
std::vector<Part> parts_of_analysis(const Problem& problem, bool with_dimension);

struct Choice {
  Index effort = 0;
  // 0 for a formula.
  Index samples = 0;
};

// The richest effort, on the most of the `available` samples, that takes at most `seconds`.
std::optional<Choice> fit(const Part& part, const Speeds& speeds, Index available, double seconds);

// A part with its sizes: "slice:samples=512,x=31,y=31".
struct Step {
  std::string part;
  OptionValues sizes;
};
Step step_of(const Part& part, Choice choice);
std::string to_string(const Step& step);
// Refuses a part or a size that `parts` does not have.
Step parse_step(const std::string& text, const std::vector<Part>& parts);

}  // namespace lossland
