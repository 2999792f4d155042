#pragma once

#include <compare>

#include "io/files.hpp"
#include "io/hdf5/hdf5.hpp"
#include "io/json_value.hpp"

namespace lossland::io::keras {

struct Version {
  int major = 0, minor = 0;

  auto operator<=>(const Version&) const = default;
};

// The newest Keras whose handling of masks and of the `training` argument has been compared with lossland's.
inline constexpr Version kNewestChecked{3, 16};

// Which Keras wrote a file. The same layer can mean different things in two of them.
struct Dialect {
  // As stored, such as "2.2.4-tf".
  std::string name;
  Version version;
  // Such as "tensorflow" or "jax". It is empty for the .keras files of Keras 3, which do not record it.
  std::string backend;
  // Whether the description says so when a layer appears twice.
  bool marks_shared_layers = false;

  bool keras3() const { return version.major >= 3; }
  bool theano() const { return backend == "theano"; }
  // Whether this is the separate package that Keras was until it became part of TensorFlow.
  bool standalone() const { return version < Version{2, 4} && !name.ends_with("-tf"); }
  // Refuses a version newer than kNewestChecked, for a `subject` that has often changed between versions.
  void require_checked(std::string_view subject) const;
};

// The parts of a .h5, .weights.h5 or .keras file.
struct SavedFile {
  std::string name;
  Dialect dialect;
  // Null in a file of weights only. Python's tuples and arrays have become lists.
  Json model;
  // The arguments of compile(), or null.
  Json training;
  hdf5::Group weights;
  // Whether `weights` lists each layer's tensors by name, as .h5 files do, or numbers them within folders
  // named after the layers' classes, as .keras and .weights.h5 files do.
  bool weights_are_listed = false;
  // The names of the optimiser's variables in a .h5 file.
  std::vector<std::string> optimizer_variables;
};

SavedFile open_saved_file(const Path& path);

// A list attribute, which Keras divides into name0, name1, ... when it is long.
std::vector<std::string> listed_names(const hdf5::Group& group, const std::string& attribute);

}  // namespace lossland::io::keras
