#include <algorithm>
#include <cstring>
#include <map>
#include <stdexcept>

#include "io/float16.hpp"
#include "io/hdf5/library.hpp"
#include "io/memory.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::hdf5 {
namespace {

constexpr double kMaxUnstoredBytes = 64 << 20;

// A dataset or an attribute.
struct Source {
  const Handle& handle;
  // For messages.
  std::string name;
  Id type;
  Id space;
  // Fills a buffer with elements of a type.
  std::function<void(hid_t, void*)> read;
  // What `read` gives.
  Shape shape = extents();

  Shape extents() const {
    if (H5Sget_simple_extent_type(space) == H5S_NULL) return {0};
    std::vector<hsize_t> sizes(handle.check(H5Sget_simple_extent_ndims(space)));
    handle.check(H5Sget_simple_extent_dims(space, sizes.data(), nullptr));
    return {sizes.begin(), sizes.end()};
  }

  Index count() const try { return element_count(shape); } catch (const InputError& error) {
    refuse("{}: {}: {}", handle.file, name, error.what());
  }

  void require_room_for(std::size_t element_bytes) const {
    require_room(static_cast<double>(count()) * static_cast<double>(element_bytes),
                 handle.file + ": " + name);
  }
};

Source source_of(const Handle& dataset) {
  return {dataset, dataset.path, dataset.own(H5Dget_type(dataset.id)), dataset.own(H5Dget_space(dataset.id)),
          [&dataset](hid_t type, void* to) {
            dataset.check(H5Dread(dataset.id, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, to));
          }};
}

Source source_of(const Handle& object, const std::string& name) {
  if (object.check(H5Aexists(object.id, name.c_str())) == 0)
    refuse("{}: {} has no attribute '{}'", object.file, object.path, name);
  const auto attribute = std::make_shared<Id>(object.own(H5Aopen(object.id, name.c_str(), H5P_DEFAULT)));
  return {object, fmt::format("the attribute '{}' of {}", name, object.path),
          object.own(H5Aget_type(*attribute)), object.own(H5Aget_space(*attribute)),
          [&object, attribute](hid_t type, void* to) { object.check(H5Aread(*attribute, type, to)); }};
}

// Refuses a dataset that stores far less than it claims, or needs a filter that is not there. Returns its
// size.
double require_readable(const Source& source, bool whole) {
  const Handle& dataset = source.handle;
  const double bytes = static_cast<double>(source.count()) * H5Tget_size(source.type);
  double unstored = std::max(bytes - kMaxExpansion * dataset.stored_bytes, 0.0);
  if (whole && unstored > 0 && dataset.reading) unstored = dataset.reading->unstored_bytes += unstored;
  if (unstored > kMaxUnstoredBytes) {
    refuse(
        "{}: {} claims {:.0f} bytes but stores {:.0f}, past the limit of {} to 1. It is damaged, or was "
        "never filled",
        dataset.file, dataset.path, bytes, dataset.stored_bytes, kMaxExpansion);
  }
  const Id creation = dataset.own(H5Dget_create_plist(dataset.id));
  for (int i = 0; i < H5Pget_nfilters(creation); ++i) {
    char name[64] = {};
    const H5Z_filter_t filter =
        H5Pget_filter2(creation, i, nullptr, nullptr, nullptr, sizeof name, name, nullptr);
    if (H5Zfilter_avail(filter) <= 0) {
      refuse(
          "{}: {} is compressed with filter {} ({}), which is not installed. Save it with compression='gzip'",
          dataset.file, dataset.path, filter, name);
    }
  }
  return bytes;
}

std::vector<std::string> read_strings(const Source& source) {
  const Index count = source.count();
  std::vector<std::string> texts;
  if (count == 0) return texts;
  if (H5Tget_class(source.type) != H5T_STRING) refuse("{}: {} is not text", source.handle.file, source.name);
  source.require_room_for(sizeof(std::string) + 2 * H5Tget_size(source.type));
  if (H5Tis_variable_str(source.type) > 0) {
    std::vector<char*> pointers(count);
    source.read(source.handle.own(H5Tget_native_type(source.type, H5T_DIR_DEFAULT)), pointers.data());
    for (char* text : pointers) {
      texts.emplace_back(text != nullptr ? text : "");
      H5free_memory(text);
    }
    return texts;
  }
  const std::size_t width = H5Tget_size(source.type);
  std::string bytes(count * width, '\0');
  source.read(source.type, bytes.data());
  for (Index i = 0; i < count; ++i) {
    std::string& text = texts.emplace_back(&bytes[i * width], strnlen(&bytes[i * width], width));
    if (H5Tget_strpad(source.type) == H5T_STR_SPACEPAD) text.erase(text.find_last_not_of(' ') + 1);
  }
  return texts;
}

using Widen = float (*)(std::uint16_t);

// Null unless the elements are float16 or bfloat16.
Widen widening(const Source& source) {
  if (H5Tget_size(source.type) != 2) return nullptr;
  if (H5Tget_class(source.type) == H5T_OPAQUE) {
    // How Keras stores bfloat16.
    const bool marked =
        H5Aexists(source.handle.id, "dtype") > 0 &&
        read_strings(source_of(source.handle, "dtype")) == std::vector<std::string>{"bfloat16"};
    return marked ? from_bfloat16 : nullptr;
  }
  std::size_t mantissa = 0;
  if (H5Tget_class(source.type) != H5T_FLOAT || H5Tget_order(source.type) != H5T_ORDER_LE) return nullptr;
  H5Tget_fields(source.type, nullptr, nullptr, nullptr, nullptr, &mantissa);
  return mantissa == 10 ? from_float16 : mantissa == 7 ? from_bfloat16 : nullptr;
}

Dtype dtype_of(const Source& source) {
  if (widening(source) != nullptr) return Dtype::float32;
  const H5T_class_t kind = H5Tget_class(source.type);
  const std::size_t bytes = H5Tget_size(source.type);
  if (kind != H5T_FLOAT && kind != H5T_INTEGER && kind != H5T_ENUM) {
    refuse("{}: {} holds {}, not numbers", source.handle.file, source.name,
           kind == H5T_STRING ? "text" : "records, ragged rows or opaque bytes");
  }
  if (bytes > 16 || H5Tget_precision(source.type) + H5Tget_offset(source.type) > 8 * bytes)
    refuse("{} is damaged: {} has an impossible type", source.handle.file, source.name);
  if (kind == H5T_FLOAT) return bytes <= 4 ? Dtype::float32 : Dtype::float64;
  return kind == H5T_INTEGER && bytes == 1 && H5Tget_sign(source.type) == H5T_SGN_NONE ? Dtype::uint8
                                                                                       : Dtype::int64;
}

template <class T>
std::vector<T> read_as(const Source& source, hid_t type) {
  source.require_room_for(sizeof(T));
  std::vector<T> values(source.count());
  if (!values.empty()) source.read(type, values.data());
  return values;
}

Array read_numbers(const Source& source) {
  if (const Widen widen = widening(source)) {
    const auto bits = read_as<std::uint16_t>(source, source.type);
    std::vector<float> values(bits.size());
    std::transform(bits.begin(), bits.end(), values.begin(), widen);
    return {source.shape, std::move(values)};
  }
  switch (dtype_of(source)) {
    case Dtype::uint8:
      return {source.shape, read_as<std::uint8_t>(source, H5T_NATIVE_UINT8)};
    case Dtype::int64:
      return {source.shape, read_as<std::int64_t>(source, H5T_NATIVE_INT64)};
    case Dtype::float32:
      return {source.shape, read_as<float>(source, H5T_NATIVE_FLOAT)};
    case Dtype::float64:
      break;
  }
  return {source.shape, read_as<double>(source, H5T_NATIVE_DOUBLE)};
}

// Reads each run of consecutive rows at once, in the file's order, so that no chunk is unpacked twice.
void read_rows_into(const Source& source, std::span<const Index> rows, hid_t type, std::byte* to) {
  const Handle& dataset = source.handle;
  const std::size_t row_bytes = source.count() / rows.size() * H5Tget_size(type);
  Indices order = index_range(std::ssize(rows));
  std::stable_sort(order.begin(), order.end(), [&](Index a, Index b) { return rows[a] < rows[b]; });
  std::vector<hsize_t> start(source.shape.size(), 0);
  std::vector<hsize_t> count(source.shape.begin(), source.shape.end());
  for (std::size_t k = 0; k < order.size(); k += count[0]) {
    const Index first = order[k];
    Index run = 1;
    while (k + run < order.size() && order[k + run] == first + run && rows[first + run] == rows[first] + run)
      ++run;
    start[0] = rows[first];
    count[0] = run;
    dataset.check(
        H5Sselect_hyperslab(source.space, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr));
    const Id block = dataset.own(H5Screate_simple(static_cast<int>(count.size()), count.data(), nullptr));
    dataset.check(H5Dread(dataset.id, type, block, source.space, H5P_DEFAULT, to + first * row_bytes));
  }
}

template <class Info>
herr_t collect_name(hid_t /*parent*/, const char* name, const Info* /*info*/, void* list) {
  auto& names = *static_cast<std::vector<std::string>*>(list);
  names.emplace_back(name);
  return std::ssize(names) > kMaxObjects ? 1 : 0;
}

HandlePtr find_of_kind(const HandlePtr& group, const std::string& name, H5I_type_t kind) {
  const Lock lock(*group);
  HandlePtr object = find_object(group, name);
  return object && H5Iget_type(object->id) == kind ? object : nullptr;
}

struct DatasetWalk {
  std::vector<std::string> found;
  Index objects = 0;
  // By address. Links can lead to a group again, in a circle or along exponentially many paths.
  std::map<std::pair<unsigned long, unsigned long>, Index> visits;

  void enter(const HandlePtr& group, const std::string& prefix, Index depth) {
    H5G_stat_t identity;
    group->check(H5Gget_objinfo(group->id, ".", true, &identity));
    if (depth > kMaxDepth || ++visits[{identity.fileno[0], identity.objno[0]}] > kMaxDepth)
      refuse("{}: its groups link in a circle, or are nested past the limit of {}", group->file, kMaxDepth);
    for (const std::string& name : Group(group).children()) {
      if (++objects > kMaxObjects) refuse("{} is past the limit of {} objects", group->file, kMaxObjects);
      const HandlePtr child = find_object(group, name);
      const H5I_type_t kind = child ? H5Iget_type(child->id) : H5I_BADID;
      if (kind == H5I_DATASET) found.push_back(prefix + name);
      if (kind == H5I_GROUP) enter(child, prefix + name + "/", depth + 1);
    }
  }
};

}  // namespace

const std::string& Object::file() const { return handle_->file; }
const std::string& Object::path() const { return handle_->path; }

std::vector<std::string> Object::attributes() const {
  const Lock lock(*handle_);
  std::vector<std::string> names;
  handle_->check(
      H5Aiterate2(handle_->id, H5_INDEX_NAME, H5_ITER_INC, nullptr, collect_name<H5A_info_t>, &names));
  return names;
}

bool Object::has_attribute(const std::string& name) const {
  const Lock lock(*handle_);
  return handle_->check(H5Aexists(handle_->id, name.c_str())) > 0;
}

bool Object::attribute_is_text(const std::string& name) const {
  const Lock lock(*handle_);
  return H5Tget_class(source_of(*handle_, name).type) == H5T_STRING;
}

std::vector<std::string> Object::texts(const std::string& attribute) const {
  const Lock lock(*handle_);
  return read_strings(source_of(*handle_, attribute));
}

std::string Object::text(const std::string& attribute) const {
  std::vector<std::string> values = texts(attribute);
  if (values.size() != 1) refuse("{}: the attribute '{}' of {} is not one string", file(), attribute, path());
  return std::move(values[0]);
}

Array Object::numbers(const std::string& attribute) const {
  const Lock lock(*handle_);
  const Source source = source_of(*handle_, attribute);
  return source.count() == 0 ? Array() : read_numbers(source);
}

double Object::number(const std::string& attribute) const {
  const Array values = numbers(attribute);
  if (values.size() != 1) refuse("{}: the attribute '{}' of {} is not one number", file(), attribute, path());
  return values[0];
}

Shape Dataset::shape() const {
  const Lock lock(*handle_);
  const Source source = source_of(*handle_);
  source.count();
  return source.shape;
}

bool Dataset::is_text() const {
  const Lock lock(*handle_);
  return H5Tget_class(source_of(*handle_).type) == H5T_STRING;
}

bool Dataset::is_bool() const {
  const Lock lock(*handle_);
  const Source source = source_of(*handle_);
  return H5Tget_class(source.type) == H5T_ENUM && H5Tget_member_index(source.type, "TRUE") >= 0;
}

bool Dataset::is_null() const {
  const Lock lock(*handle_);
  return H5Sget_simple_extent_type(source_of(*handle_).space) == H5S_NULL;
}

Dtype Dataset::dtype() const {
  const Lock lock(*handle_);
  return dtype_of(source_of(*handle_));
}

Array Dataset::read() const {
  const Lock lock(*handle_);
  const Source source = source_of(*handle_);
  const Lock longer(*handle_, require_readable(source, true));
  return read_numbers(source);
}

Array Dataset::read_rows(std::span<const Index> rows) const {
  const Lock lock(*handle_);
  Source source = source_of(*handle_);
  if (source.shape.empty()) refuse("{}: {} is one number, not an array", file(), path());
  for (const Index row : rows) {
    if (row < 0 || row >= source.shape[0]) throw std::out_of_range("hdf5::Dataset::read_rows");
  }
  const Lock longer(*handle_, require_readable(source, false));
  source.shape[0] = std::ssize(rows);
  source.read = [&](hid_t type, void* to) {
    read_rows_into(source, rows, type, static_cast<std::byte*>(to));
  };
  return read_numbers(source);
}

std::vector<std::string> Dataset::read_texts() const {
  const Lock lock(*handle_);
  const Source source = source_of(*handle_);
  const Lock longer(*handle_, require_readable(source, true));
  return read_strings(source);
}

std::vector<std::string> Group::children() const {
  const Lock lock(*handle_);
  unsigned tracked = 0;
  handle_->check(H5Pget_link_creation_order(handle_->own(H5Gget_create_plist(handle_->id)), &tracked));
  const H5_index_t order = (tracked & H5P_CRT_ORDER_TRACKED) != 0 ? H5_INDEX_CRT_ORDER : H5_INDEX_NAME;
  std::vector<std::string> names;
  if (handle_->check(H5Literate(handle_->id, order, H5_ITER_INC, nullptr, collect_name<H5L_info_t>, &names)) >
      0)
    refuse("{} is past the limit of {} objects", file(), kMaxObjects);
  return names;
}

std::vector<std::string> Group::all_datasets() const {
  const Lock lock(*handle_);
  DatasetWalk walk;
  walk.enter(handle_, "", 0);
  return walk.found;
}

void visit_structure(const Group& root) {
  // What is refused here may never be asked for.
  const auto attempt = [](const auto& read) {
    try {
      read();
    } catch (const InputError&) {
    }
  };
  const auto read_attributes = [&](const Object& object) {
    for (const std::string& name : object.attributes())
      attempt(
          [&] { object.attribute_is_text(name) ? void(object.texts(name)) : void(object.numbers(name)); });
  };
  std::vector<std::pair<Group, Index>> pending{{root, 0}};
  for (Index objects = 0; !pending.empty() && objects < kMaxObjects;) {
    const Group group = pending.back().first;
    const Index depth = pending.back().second;
    pending.pop_back();
    if (depth > kMaxDepth) return;
    attempt([&] { read_attributes(group); });
    std::vector<std::string> names;
    attempt([&] { names = group.children(); });
    objects += std::ssize(names);
    for (const std::string& name : names) {
      attempt([&] {
        if (group.has_group(name)) return void(pending.emplace_back(group.group(name), depth + 1));
        const Dataset dataset = group.dataset(name);
        read_attributes(dataset);
        const Shape shape = dataset.shape();
        if (dataset.is_text()) return void(dataset.read_texts());
        shape.empty() || shape[0] == 0 ? dataset.read() : dataset.read_rows(Indices{0});
      });
    }
  }
}

bool Group::has(const std::string& name) const { return find_object(handle_, name) != nullptr; }
bool Group::has_group(const std::string& name) const {
  return find_of_kind(handle_, name, H5I_GROUP) != nullptr;
}
bool Group::has_dataset(const std::string& name) const {
  return find_of_kind(handle_, name, H5I_DATASET) != nullptr;
}

Group Group::group(const std::string& name) const {
  HandlePtr object = find_of_kind(handle_, name, H5I_GROUP);
  if (!object) refuse("{} has no group {}", file(), handle_->path_of(name));
  return Group(std::move(object));
}

Dataset Group::dataset(const std::string& name) const {
  HandlePtr object = find_of_kind(handle_, name, H5I_DATASET);
  if (!object) refuse("{} has no dataset {}", file(), handle_->path_of(name));
  return Dataset(std::move(object));
}

}  // namespace lossland::hdf5
