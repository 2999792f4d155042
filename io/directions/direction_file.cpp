#include "io/directions/direction_file.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "io/hdf5/hdf5.hpp"
#include "landscapes/core/error.hpp"

namespace lossland {
namespace {

constexpr std::array kGroups{"xdirection", "ydirection"};

// A tensor that a file may hold, and where its numbers go.
struct Slot {
  std::string name;
  Shape shape;
  // Null for a tensor that does not move.
  Vector Direction::*vector = nullptr;
  Index offset = 0;

  bool is_statistic() const { return vector == &Direction::state; }
  bool is_required() const { return vector == &Direction::parameters; }
};
using Slots = std::vector<Slot>;

// The parameters and statistics in the model's order.
Slots slots_of(const Layout& layout, const std::vector<ModelTensor>& tensors) {
  Slots slots;
  std::map<std::string, Slot> moving;
  for (const Parameter& tensor : layout.tensors()) {
    moving[tensor.name] = {tensor.name, tensor.shape, &Direction::parameters, tensor.offset};
    if (tensors.empty()) slots.push_back(moving[tensor.name]);
  }
  Index state_size = 0;
  for (const ModelTensor& tensor : tensors) {
    if (tensor.kind == TensorKind::statistic) {
      slots.push_back({tensor.name, tensor.values.shape(), &Direction::state, state_size});
      state_size += tensor.values.size();
    } else if (tensor.kind == TensorKind::parameter) {
      const auto found = moving.find(tensor.name);
      slots.push_back(found != moving.end() ? found->second : Slot{tensor.name, tensor.values.shape()});
    }
  }
  return slots;
}

Slots only(Slots slots, bool (*keep)(const Slot&)) {
  std::erase_if(slots, [&](const Slot& slot) { return !keep(slot); });
  return slots;
}

// state_dict() lists a layer's statistics right after its parameters, wherever the model's file has them.
Slots in_state_dict_order(const Slots& slots) {
  const auto layer_of = [](const Slot& slot) { return slot.name.substr(0, slot.name.find_last_of("./")); };
  std::map<std::string, std::size_t> last_parameter;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    if (!slots[i].is_statistic()) last_parameter[layer_of(slots[i])] = i;
  }
  std::multimap<std::pair<std::size_t, bool>, Slot> placed;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    const auto layer =
        slots[i].is_statistic() ? last_parameter.find(layer_of(slots[i])) : last_parameter.end();
    placed.emplace(std::pair(layer != last_parameter.end() ? layer->second : i, slots[i].is_statistic()),
                   slots[i]);
  }
  Slots ordered;
  for (const auto& [place, slot] : placed) ordered.push_back(slot);
  return ordered;
}

class DirectionReader {
 public:
  DirectionReader(const Layout& layout, const std::vector<ModelTensor>& tensors)
      : slots_(slots_of(layout, tensors)), size_(layout.size()) {
    for (const Slot& slot : slots_) state_size_ += slot.is_statistic() ? element_count(slot.shape) : 0;
    for (const ModelTensor& tensor : tensors) {
      if (tensor.kind == TensorKind::frozen) frozen_.insert(tensor.name);
    }
  }

  Direction read(const hdf5::Group& group, bool& by_position) const {
    Direction direction{Vector(size_), State(state_size_)};
    const Index count = std::ssize(group.children());
    const auto is_there = [&](const std::string& name) { return group.has_dataset(name); };
    // Old ONNX exports name their tensors by numbers, and a name wins over a position.
    by_position =
        count > 0 && !std::ranges::all_of(paths_of(only(slots_, kRequired)), is_there) &&
        std::ranges::all_of(index_range(count), [&](Index i) { return is_there(std::to_string(i)); });
    by_position ? read_numbered(group, count, direction) : read_named(group, direction);
    if (norm(direction.state) == 0) direction.state.clear();
    return direction;
  }

 private:
  static constexpr auto kRequired = [](const Slot& slot) { return slot.is_required(); };

  static std::vector<std::string> paths_of(const Slots& slots) {
    std::vector<std::string> names;
    for (const Slot& slot : slots) names.push_back(slot.name);
    return hdf5::paths_for(names);
  }

  static void fill(const hdf5::Dataset& dataset, const Slot& slot, Direction& direction) {
    if (const Shape shape = dataset.shape(); shape != slot.shape) {
      refuse(
          "{}: {} has shape {}, but the model's {} has shape {}. Directions follow the shapes and order that "
          "`lossland info` lists",
          dataset.file(), dataset.path(), to_string(shape), slot.name, to_string(slot.shape));
    }
    if (slot.vector == nullptr) return;
    const Vector values = dataset.read().to_doubles();
    if (!all_finite(values)) {
      refuse("{}: {} holds infinity or NaN. Make the direction again", dataset.file(), dataset.path());
    }
    std::ranges::copy(values, (direction.*slot.vector).begin() + slot.offset);
  }

  void read_numbered(const hdf5::Group& group, Index count, Direction& direction) const {
    std::vector<hdf5::Dataset> datasets;
    for (Index i = 0; i < count; ++i) {
      // Scalars are BatchNorm's num_batches_tracked, or other tensors that are no parameters here.
      hdf5::Dataset dataset = group.dataset(std::to_string(i));
      if (!dataset.shape().empty()) datasets.push_back(std::move(dataset));
    }
    const Slots parameters = only(slots_, [](const Slot& slot) { return !slot.is_statistic(); });
    for (const Slots& order : {parameters, in_state_dict_order(slots_), only(slots_, kRequired)}) {
      if (order.size() != datasets.size()) continue;
      for (std::size_t i = 0; i < order.size(); ++i) fill(datasets[i], order[i], direction);
      return;
    }
    refuse(
        "{}: {} holds {} numbered tensors, but the model has {} parameter tensors{}. Use directions made for "
        "this model; an export that folds BatchNorm into the weights has other tensors than its source",
        group.file(), group.path(), datasets.size(), parameters.size(),
        state_size_ > 0 ? fmt::format(" ({} with BatchNorm's statistics)", slots_.size()) : "");
  }

  void read_named(const hdf5::Group& group, Direction& direction) const {
    const std::vector<std::string> paths = paths_of(slots_);
    std::set<std::string> used;
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      const std::string& path = group.has_dataset(paths[i]) ? paths[i] : slots_[i].name;
      if (group.has_dataset(path)) {
        const hdf5::Dataset dataset = group.dataset(path);
        fill(dataset, slots_[i], direction);
        used.insert(Path(dataset.path()).lexically_normal());
      } else if (slots_[i].is_required()) {
        refuse(
            "{}: {} has no tensor {}. Use directions made for this model, store zeros for it, or leave it "
            "out with --only",
            group.file(), group.path(), slots_[i].name);
      }
    }
    for (const std::string& path : group.all_datasets()) {
      if (used.contains(Path(group.dataset(path).path()).lexically_normal()) || frozen_.contains(path) ||
          path.ends_with("num_batches_tracked")) {
        continue;
      }
      refuse("{}: {} holds {}, which is no tensor of this model. Use directions made for this model",
             group.file(), group.path(), path);
    }
  }

  Slots slots_;
  std::set<std::string> frozen_;
  Index size_;
  Index state_size_ = 0;
};

}  // namespace

DirectionFile read_directions(const Path& file, const Layout& layout,
                              const std::vector<ModelTensor>& tensors) {
  const hdf5::Group root = hdf5::open(file);
  if (!root.has_group(kGroups[0])) {
    refuse("{} has no group /xdirection. Give a direction file or the report of a finished slice",
           file.string());
  }
  const DirectionReader reader(layout, tensors);
  DirectionFile result;
  for (const char* name : kGroups) {
    if (root.has(name)) result.directions.push_back(reader.read(root.group(name), result.by_position));
  }
  return result;
}

Report directions_report(std::vector<Direction> directions, const Layout& layout,
                         const std::vector<ModelTensor>& tensors) {
  const Slots slots = slots_of(layout, tensors);
  Report root;
  for (std::size_t axis = 0; axis < directions.size(); ++axis) {
    const auto direction = std::make_shared<const Direction>(std::move(directions[axis]));
    Report group;
    for (const Slot& slot : slots) {
      if (slot.vector == nullptr || ((*direction).*slot.vector).empty()) continue;
      const ConstSpan entries =
          ConstSpan((*direction).*slot.vector).subspan(slot.offset, element_count(slot.shape));
      group.set(slot.name, Array(slot.shape, entries, direction));
    }
    root.set(kGroups.at(axis), group);
  }
  return root;
}

}  // namespace lossland
