#include "io/weights/lora.hpp"

#include <algorithm>
#include <cmath>

#include "io/json_value.hpp"
#include "io/weights/tensor_names.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io {
namespace {

constexpr std::string_view kDown = ".lora_A.weight", kUp = ".lora_B.weight", kWrapper = "base_model.model.";

[[noreturn]] void refuse_adapter(const Path& file, std::string_view cause) {
  refuse(
      "{} is a LoRA adapter that cannot be merged into the model, because {}. Save model.merge_and_unload() "
      "instead, or export the model with its adapter",
      file.string(), cause);
}

Json read_config(const Path& adapter) {
  const Path file = lora_config_of(adapter);
  if (!std::filesystem::exists(file)) refuse_adapter(adapter, file.string() + " is missing");
  Json config = parse_json(read_start(file, kMaxJsonBytes + 1), file.string());
  // Each of these changes the formula, or the base weights that it applies to.
  static const std::set<std::string> kPlainStarts = {"", "gaussian", "eva", "orthogonal"};
  if (config["peft_type"].text != "LORA" || !kPlainStarts.contains(config["init_lora_weights"].text) ||
      config["lora_alpha"].kind != Json::number)
    refuse_adapter(adapter, "it is not plain LoRA");
  for (const char* variant : {"use_dora", "use_qalora", "alpha_pattern", "layer_replication",
                              "alora_invocation_tokens", "arrow_config"})
    if (config[variant].is_set()) refuse_adapter(adapter, fmt::format("it sets {}", variant));
  return config;
}

// `down` is rank x inputs and `up` is outputs x rank. A convolution's further axes count among the inputs.
Array plus_product(const Array& weight, const Array& down, const Array& up, double scale,
                   bool is_transposed) {
  const Index rank = down.shape()[0], inputs = down.size() / rank, outputs = up.shape()[0];
  const std::vector<double> a = down.to_doubles(), b = up.to_doubles();
  std::vector<double> sum = weight.to_doubles();
  for (Index o = 0; o < outputs; ++o)
    for (Index r = 0; r < rank; ++r)
      for (Index i = 0; i < inputs; ++i)
        sum[is_transposed ? i * outputs + o : o * inputs + i] += scale * b[o * rank + r] * a[r * inputs + i];
  return Array(weight.shape(), std::move(sum)).as(weight.dtype());
}

}  // namespace

Path lora_config_of(const Path& adapter) { return adapter.parent_path() / "adapter_config.json"; }

bool needs_merging(const Model& model, const std::vector<NamedArray>& weights) {
  return std::ranges::any_of(weights,
                             [](const NamedArray& weight) { return weight.name.ends_with(kDown); }) &&
         std::ranges::none_of(model.tensors, is_adapter_name, &ModelTensor::name);
}

std::vector<NamedArray> merged_with_lora(const Model& base, const std::vector<NamedArray>& adapter,
                                         const Path& file) {
  const Json config = read_config(file);
  // Each `down` takes the name of its layer's weight, so that the usual rules find that in the model.
  std::vector<NamedArray> renamed = adapter;
  for (NamedArray& tensor : renamed) {
    if (tensor.name.starts_with(kWrapper)) tensor.name.erase(0, kWrapper.size());
    if (tensor.name.ends_with(kDown))
      tensor.name.replace(tensor.name.size() - kDown.size(), kDown.size(), ".weight");
  }
  ArraysByName given = under_model_names({.tensors = base.tensors}, renamed, file.string());
  const std::set<std::string> tied = tied_tensors(base);

  std::vector<NamedArray> merged;
  for (const ModelTensor& tensor : base.tensors) {
    const auto own = given.extract(tensor.name);
    const auto up = own ? given.extract(tensor.name.substr(0, tensor.name.rfind('.')).append(kUp))
                        : ArraysByName::node_type();
    if (!own && tensor.kind == TensorKind::statistic)
      refuse_adapter(file, fmt::format("it lacks the statistics '{}', which training changes", tensor.name));
    merged.push_back({tensor.name, own ? own.mapped() : tensor.values});
    if (own && tied.contains(tensor.name))
      refuse_adapter(file, fmt::format("it changes only one use of '{}'", tensor.name));
    if (!up) continue;
    const Array &a = own.mapped(), &b = up.mapped();
    const bool is_transposed = config["fan_in_fan_out"].is_set();
    const Index rank = a.shape().empty() ? 0 : a.shape()[0];
    const Index outputs = tensor.values.shape().size() < 2 ? 0 : tensor.values.shape()[is_transposed ? 1 : 0];
    if (rank == 0 || b.shape().empty() || b.shape()[0] != outputs || b.size() != outputs * rank ||
        a.size() / rank * outputs != tensor.values.size())
      refuse_adapter(file, fmt::format("its factors do not fit '{}'", tensor.name));
    const double divisor =
        config["use_rslora"].is_set() ? std::sqrt(static_cast<double>(rank)) : static_cast<double>(rank);
    merged.back().values =
        plus_product(tensor.values, a, b, config["lora_alpha"].value / divisor, is_transposed);
  }
  if (!given.empty())
    refuse_adapter(file, fmt::format("the model has no place for '{}'", given.begin()->first));
  return merged;
}

}  // namespace lossland::io
