#pragma once

#include <string_view>

#include "landscapes/functions/function_landscape.hpp"

namespace lossland {

inline constexpr Index kMaxFormulaLength = 1'000'000;
inline constexpr Index kMaxFormulaNesting = 200;
inline constexpr Index kMaxVariables = 10'000'000;

// A formula in x1, x2, ..., or a named function: rosenbrock[:N], himmelblau, beale, monkey-saddle, pairs:N,
// group-sums. `coordinates` is empty, or formulas separated by commas. The function has as many variables
// as the highest one that either text names. A syntax error is refused with a caret under its place.
Function make_function(std::string_view formula_or_name, std::string_view coordinates = {});

Index variable_count(const Function& function);

// `values` as a point of the function: one value fills all variables, and any other wrong count is refused.
Doubles function_point(const Function& function, ConstSpan values);

}  // namespace lossland
