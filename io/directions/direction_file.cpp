#include "io/directions/direction_file.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "io/directions/direction_seed.hpp"
#include "io/hdf5/hdf5.hpp"
#include "io/reports/report_file.hpp"
#include "landscapes/core/error.hpp"

namespace lossland {
namespace {

constexpr std::array kGroups{"xdirection", "ydirection"};

// A tensor that a file may hold, and where its numbers go.
struct Slot {
  std::string name;
  Shape shape;
  enum class Kind { fixed, parameter, statistic } kind = Kind::fixed;
  Index offset = 0;

  bool is_statistic() const { return kind == Kind::statistic; }
  bool is_required() const { return kind == Kind::parameter; }
};
using Slots = std::vector<Slot>;

// The parameters and statistics in the model's order.
Slots slots_of(const Layout& layout, const std::vector<ModelTensor>& tensors) {
  Slots slots;
  std::map<std::string, Slot> moving;
  for (const Parameter& tensor : layout.tensors()) {
    moving[tensor.name] = {tensor.name, tensor.shape, Slot::Kind::parameter, tensor.offset};
    if (tensors.empty()) slots.push_back(moving[tensor.name]);
  }
  Index state_size = 0;
  for (const ModelTensor& tensor : tensors) {
    if (tensor.kind == TensorKind::statistic) {
      slots.push_back({tensor.name, tensor.values.shape(), Slot::Kind::statistic, state_size});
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

// The tensors of one direction, in a file or in memory.
struct StoredGroup {
  struct Tensor {
    Shape shape;
    std::function<Array()> read;
  };
  // "report.h5: /xdirection"
  std::string name;
  std::map<std::string, Tensor> tensors;
};

StoredGroup stored_in(const hdf5::Group& group) {
  StoredGroup stored{group.file() + ": " + group.path()};
  for (const std::string& path : group.all_datasets())
    stored.tensors[path] = {group.dataset(path).shape(), [=] { return group.dataset(path).read(); }};
  return stored;
}

class DirectionReader {
 public:
  DirectionReader(const Layout& layout, const Space& space, const std::vector<ModelTensor>& tensors)
      : slots_(slots_of(layout, tensors)), space_(space) {
    for (const Slot& slot : slots_) state_size_ += slot.is_statistic() ? element_count(slot.shape) : 0;
    for (const ModelTensor& tensor : tensors) {
      if (tensor.kind == TensorKind::frozen) frozen_.insert(tensor.name);
    }
  }

  Direction read(const StoredGroup& group, bool& by_position) const {
    Direction direction{space_.zeros(), State(state_size_)};
    const Index count = std::ssize(group.tensors);
    const auto is_there = [&](const std::string& name) { return group.tensors.contains(name); };
    // Old ONNX exports name their tensors by numbers, and a name wins over a position.
    by_position =
        count > 0 && !std::ranges::all_of(paths_of(only(slots_, kRequired)), is_there) &&
        std::ranges::all_of(index_range(count), [&](Index i) { return is_there(std::to_string(i)); });
    by_position ? read_numbered(group, direction) : read_named(group, direction);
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

  static void fill(const StoredGroup& group, const std::string& path, const Slot& slot,
                   Direction& direction) {
    const StoredGroup::Tensor& stored = group.tensors.at(path);
    if (stored.shape != slot.shape) {
      refuse(
          "{}/{} has shape {}, but the model's {} has shape {}. Directions follow the shapes and order that "
          "`lossland info` lists",
          group.name, path, to_string(stored.shape), slot.name, to_string(slot.shape));
    }
    if (slot.kind == Slot::Kind::fixed) return;
    const Array values = stored.read();
    if (!all_finite(host_vector(values)))
      refuse("{}/{} holds infinity or NaN. Make the direction again", group.name, path);
    if (slot.is_statistic()) {
      std::ranges::copy(values.to_doubles(), direction.state.begin() + slot.offset);
    } else {
      Vector& all = direction.parameters;
      all.backend().write(all.edit().part(slot.offset, values.size()), values.numbers());
    }
  }

  void read_numbered(const StoredGroup& group, Direction& direction) const {
    std::vector<std::string> paths;
    for (std::size_t i = 0; i < group.tensors.size(); ++i) {
      // Scalars are BatchNorm's num_batches_tracked, or other tensors that are no parameters here.
      if (!group.tensors.at(std::to_string(i)).shape.empty()) paths.push_back(std::to_string(i));
    }
    const Slots parameters = only(slots_, [](const Slot& slot) { return !slot.is_statistic(); });
    for (const Slots& order : {parameters, in_state_dict_order(slots_), only(slots_, kRequired)}) {
      if (order.size() != paths.size()) continue;
      for (std::size_t i = 0; i < order.size(); ++i) fill(group, paths[i], order[i], direction);
      return;
    }
    refuse(
        "{} holds {} numbered tensors, but the model has {} parameter tensors{}. Use directions made for "
        "this model; an export that folds BatchNorm into the weights has other tensors than its source",
        group.name, paths.size(), parameters.size(),
        state_size_ > 0 ? fmt::format(" ({} with BatchNorm's statistics)", slots_.size()) : "");
  }

  void read_named(const StoredGroup& group, Direction& direction) const {
    const std::vector<std::string> paths = paths_of(slots_);
    std::set<std::string> used;
    for (std::size_t i = 0; i < slots_.size(); ++i) {
      // HDF5 stores the name "/a//b" at the path "a/b".
      const std::string path = group.tensors.contains(paths[i]) ? paths[i]
                               : group.tensors.contains(slots_[i].name)
                                   ? slots_[i].name
                                   : Path(slots_[i].name).lexically_normal().relative_path().string();
      if (group.tensors.contains(path)) {
        fill(group, path, slots_[i], direction);
        used.insert(path);
      } else if (slots_[i].is_required()) {
        refuse(
            "{} has no tensor {}. Use directions made for this model, store zeros for it, or leave it out "
            "with "
            "--only",
            group.name, slots_[i].name);
      }
    }
    for (const auto& [path, stored] : group.tensors) {
      if (used.contains(path) || frozen_.contains(path) || path.ends_with("num_batches_tracked")) continue;
      refuse("{} holds {}, which is no tensor of this model. Use directions made for this model", group.name,
             path);
    }
  }

  Slots slots_;
  std::set<std::string> frozen_;
  Space space_;
  Index state_size_ = 0;
};

}  // namespace

DirectionFile read_directions(const Path& file, const Layout& layout, const Space& space,
                              const std::vector<ModelTensor>& tensors) {
  const hdf5::Group root = hdf5::open(file);
  if (root.has_group(seed_key(kGroups[0])))
    return read_directions(read_report(file).content, file.string(), layout, space, tensors);
  if (!root.has_group(kGroups[0])) {
    refuse("{} has no group /xdirection. Give a direction file or the report of a finished slice",
           file.string());
  }
  const DirectionReader reader(layout, space, tensors);
  DirectionFile result;
  for (const char* name : kGroups) {
    if (root.has(name))
      result.directions.push_back(reader.read(stored_in(root.group(name)), result.by_position));
  }
  return result;
}

DirectionFile read_directions(const Report& content, const std::string& name, const Layout& layout,
                              const Space& space, const std::vector<ModelTensor>& tensors) {
  const auto has = [&](const char* key) { return content.has(key) || content.has(seed_key(key)); };
  if (!has(kGroups[0])) refuse("{} has no directions. Give the result of a slice", name);
  const DirectionReader reader(layout, space, tensors);
  DirectionFile result;
  for (const char* key : kGroups) {
    if (!has(key)) continue;
    StoredGroup stored{name + ": /" + key};
    std::optional<DirectionSeed> seed;
    if (content.has(key)) {
      const Report& group = content.group(key);
      for (const Report::Entry& entry : group.entries())
        stored.tensors[entry.key] = {group.array(entry.key).shape(), [&] { return group.array(entry.key); }};
    } else {
      seed = read_seed(content.group(seed_key(key)), stored.name);
      for (Index place = 0; const Parameter& tensor : seed->layout.tensors())
        stored.tensors[tensor.name] = {tensor.shape, [&seed, own = place++] { return seed->tensor(own); }};
    }
    Direction& direction = result.directions.emplace_back(reader.read(stored, result.by_position));
    if (seed && seed->layout.size() == layout.size() && seed->precision == space.precision)
      direction.seed = std::move(seed);
  }
  return result;
}

Report directions_report(const std::vector<Direction>& directions, const Layout& layout,
                         const std::vector<ModelTensor>& tensors) {
  const Slots slots = slots_of(layout, tensors);
  Report root;
  for (std::size_t axis = 0; axis < directions.size(); ++axis) {
    if (const auto& seed = directions[axis].seed) {
      root.set(seed_key(kGroups.at(axis)), seed_report(*seed));
      continue;
    }
    Report group;
    const Vector state = host_vector(directions[axis].state);
    for (const Slot& slot : slots) {
      const Vector& all = slot.is_statistic() ? state : directions[axis].parameters;
      if (slot.kind != Slot::Kind::fixed && !all.empty())
        group.set(slot.name,
                  all.part(slot.offset, element_count(slot.shape)).download().reshaped(slot.shape));
    }
    root.set(kGroups.at(axis), group);
  }
  return root;
}

}  // namespace lossland
