#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "landscapes/core/array.hpp"

// HDF5 files as groups, datasets and attributes. Every call may be made from any thread, and refuses what
// is missing, of the wrong kind or damaged with a message that names the file and the object.
//
// A name may be a path from the group, "dense/kernel:0"; writing one creates the groups on the way. External
// links, external storage and virtual datasets are followed only as io/side_files.hpp allows.
namespace lossland::hdf5 {

// Limits on what a file may ask for.
inline constexpr Index kMaxObjects = 1'000'000;
inline constexpr Index kMaxDepth = 100;
// A dataset may be this many times as large as the bytes that store it. One file may pass that by 64 MiB.
inline constexpr Index kMaxExpansion = 4096;

struct Handle;

// A group or a dataset. Copies share it, and keep its file open.
class Object {
 public:
  explicit Object(std::shared_ptr<const Handle> handle) : handle_(std::move(handle)) {}

  // As the user named it.
  const std::string& file() const;
  // "/train/inputs"
  const std::string& path() const;

  std::vector<std::string> attributes() const;
  bool has_attribute(const std::string& name) const;
  bool attribute_is_text(const std::string& name) const;
  // Strings may have fixed or variable length. Any attribute without elements is an empty list.
  std::string text(const std::string& attribute) const;
  std::vector<std::string> texts(const std::string& attribute) const;
  Array numbers(const std::string& attribute) const;
  double number(const std::string& attribute) const;

  void set_text(const std::string& attribute, const std::string& value) const;
  void set_texts(const std::string& attribute, const std::vector<std::string>& values) const;
  void set_numbers(const std::string& attribute, const Array& values) const;
  void set_integer(const std::string& attribute, Index value) const;

 protected:
  std::shared_ptr<const Handle> handle_;
};

class Dataset : public Object {
 public:
  using Object::Object;

  Shape shape() const;
  bool is_text() const;
  bool is_bool() const;
  // Without even a shape, like h5py.Empty.
  bool is_null() const;
  // What read() gives: uint8 for uint8, int64 for booleans and other integers, float32 for float16,
  // bfloat16 and float32, else float64.
  Dtype dtype() const;
  Array read() const;
  // Entries of the first axis, in any order, repeats allowed.
  Array read_rows(std::span<const Index> rows) const;
  std::vector<std::string> read_texts() const;
};

class Group : public Object {
 public:
  using Object::Object;

  // In order of creation where the file records it, else by name.
  std::vector<std::string> children() const;
  // The paths, from here, of all datasets below, depth first in the order of children().
  std::vector<std::string> all_datasets() const;
  bool has(const std::string& name) const;
  bool has_group(const std::string& name) const;
  bool has_dataset(const std::string& name) const;
  Group group(const std::string& name) const;
  Dataset dataset(const std::string& name) const;

  // Opens the group if it exists.
  Group create_group(const std::string& name) const;
  Dataset write(const std::string& name, const Array& values) const;
  Dataset write_null(const std::string& name) const;
  // As h5py stores numpy.bool_.
  Dataset write_bool(const std::string& name, bool value) const;
  Dataset write_text(const std::string& name, const std::string& value) const;
  Dataset write_texts(const std::string& name, const std::vector<std::string>& values) const;
};

// Where to store objects of these distinct names within one group. That is the name itself, unless it cannot
// be a path or another name goes through it, as "a/b" does through "a". Then it is '%' and the name, with
// '/', '.' and '%' written as in URLs.
std::vector<std::string> paths_for(const std::vector<std::string>& names);

// Whether the file has HDF5's signature. It may still be damaged.
bool is_hdf5(const std::filesystem::path& file);
// The root group, read-only.
Group open(const std::filesystem::path& file);
// The same for a data set, whose side files may have any name.
Group open_data(const std::filesystem::path& file);
// A file held in memory, which is copied. `name` is for messages.
Group open_image(std::span<const std::byte> image, const std::string& name);
// Reads all of the structure and the text below `root`, which is where damage makes the library crash.
void visit_structure(const Group& root);
// Fills a new file under a temporary name, then renames it. `fill` must not keep any object.
void write_file(const std::filesystem::path& file, const std::function<void(const Group& root)>& fill);

}  // namespace lossland::hdf5
