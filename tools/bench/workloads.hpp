#pragma once

#include <string>
#include <vector>

#include "landscapes/networks/model/model.hpp"
#include "landscapes/networks/objective/dataset.hpp"

namespace lossland::bench {

// A fresh model with random data.
struct Workload {
  Model model;
  Dataset data;
};

std::vector<std::string> standard_workloads();

// One of standard_workloads(), gpt2-small, a built-in architecture on 28x28 images, or a model file. With 0
// samples, a usual number.
Workload make_workload(const std::string& name, Index samples);

}  // namespace lossland::bench
