#include "io/datasets/formats.hpp"

#include <algorithm>
#include <unordered_map>

#include "io/names.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::io {
namespace {

class LazyColumn : public Column {
 public:
  LazyColumn(Shape shape, Dtype dtype, std::function<Array(std::span<const Index>)> read)
      : samples_(shape.front()),
        shape_(shape.begin() + 1, shape.end()),
        dtype_(dtype),
        read_(std::move(read)) {}

  Index samples() const override { return samples_; }
  const Shape& sample_shape() const override { return shape_; }
  Dtype dtype() const override { return dtype_; }
  Array read(std::span<const Index> samples) const override { return read_(samples); }

 private:
  Index samples_;
  Shape shape_;
  Dtype dtype_;
  std::function<Array(std::span<const Index>)> read_;
};

}  // namespace

void require_default_target(const DataOptions& options, const std::string& source) {
  if (!options.target.empty() && !targets_are_inputs(options))
    refuse("{} has no target '{}'; leave --target out for its labels, or give --target inputs", source,
           options.target);
}

std::vector<Path> entries_of(const Path& folder) {
  std::error_code error;
  std::vector<Path> entries;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename().string();
    if (!name.starts_with('.') && name != "__MACOSX") entries.push_back(entry.path());
  }
  if (error) refuse("cannot list {}: {}", folder.string(), error.message());
  std::sort(entries.begin(), entries.end());
  return entries;
}

ColumnPtr column_within(Index memory, Shape shape, Dtype dtype,
                        std::function<Array(std::span<const Index>)> read,
                        std::function<void(std::span<const Index>)> require_unchanged) {
  const auto checked = [read = std::move(read),
                        require_unchanged = std::move(require_unchanged)](std::span<const Index> samples) {
    Array values;
    try {
      values = read(samples);
    } catch (const InputError&) {
      // A file that is being written looks damaged.
      require_unchanged(samples);
      throw;
    }
    require_unchanged(samples);
    return values;
  };
  const Index width = dtype == Dtype::uint8 ? 1 : dtype == Dtype::float32 ? 4 : 8;
  const Index count = element_count(shape);
  const ColumnPtr column = std::make_shared<LazyColumn>(std::move(shape), dtype, checked);
  return count > 0 && count <= memory / width ? column_read_ahead(column) : column;
}

void set_classes(Dataset& data, const std::vector<std::string>& names, Indices labels,
                 const std::vector<std::string>& classes) {
  data.class_names = classes.empty() ? names : classes;
  if (classes.empty()) std::sort(data.class_names.begin(), data.class_names.end());
  std::unordered_map<std::string_view, Index> numbers;
  for (const std::string& name : data.class_names) numbers.emplace(name, std::ssize(numbers));

  Indices number_of(names.size(), -1);
  for (Index& label : labels) {
    if (number_of[label] < 0) {
      const auto exact = numbers.find(names[label]);
      number_of[label] = exact != numbers.end() ? exact->second : find_name(classes, names[label]);
      if (number_of[label] < 0)
        refuse("{} has the class '{}', which the training data lacks; its classes are {}", data.source,
               names[label], list_names(classes));
    }
    label = number_of[label];
  }
  Shape shape{std::ssize(labels)};
  data.targets = column_in_memory(Array(std::move(shape), std::move(labels)));
}

}  // namespace lossland::io
