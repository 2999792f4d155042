#pragma once

#include <functional>
#include <string>

#include "tools/problem/problem.hpp"

// Models of the transformers library. Only that library knows their graphs and tokenisers, so the Python
// package opens them.
namespace lossland {

// A folder that save_pretrained() or a Trainer wrote, or a name on the Hub such as "openai-community/gpt2".
bool names_pretrained_model(const std::string& name);

// Whether MODEL is one, or else the run of --trajectory that stands for it.
bool asks_for_pretrained_model(const Settings& settings);

// Gives the model with its data. It adds to the settings what it chose, and how to read the other models.
using PretrainedOpener = std::function<Subject(const std::string& command, Settings& settings)>;

}  // namespace lossland
