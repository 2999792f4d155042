#pragma once

#include <map>
#include <set>

#include "io/weights/weights.hpp"

// How the names in a state dict differ from those of the same tensors in an exported model.
namespace lossland::io {

using ArraysByName = std::map<std::string, Array>;

// The weights under the model's names, where they can be told. It undoes a prefix that only one side has,
// PEFT's renaming, and the choice of another name for a tied tensor. Further copies of a tied tensor are left
// out.
ArraysByName under_model_names(const Model& model, const std::vector<NamedArray>& weights,
                               const std::string& source);

// Whether PEFT added this tensor to a base model.
bool is_adapter_name(const std::string& name);

// The tensors that the graph reads in more than one place, as it reads an embedding that is tied to the
// output.
std::set<std::string> tied_tensors(const Model& model);

}  // namespace lossland::io
