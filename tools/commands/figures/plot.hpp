#pragma once

#include "io/figures/describe/describe.hpp"
#include "tools/options/options.hpp"

namespace lossland {

// The reports' document, with the labels, figures, look and ranges that the options of `plot` choose.
figures::Document finished_document(std::vector<figures::NamedReport> reports, const Settings& settings);

std::vector<std::string> names_of(const std::vector<figures::Figure>& figures);

// The first figure that can be played. Refuses if there is none.
const figures::Figure& first_animation(const std::vector<figures::Figure>& figures);

}  // namespace lossland
