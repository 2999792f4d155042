#pragma once

#include <hdf5.h>

#include <mutex>
#include <string>
#include <string_view>
#include <utility>

#include "io/hdf5/crash.hpp"
#include "io/hdf5/hdf5.hpp"
#include "io/side_files.hpp"

// What the files of this folder share. Nothing outside it sees the HDF5 library.
namespace lossland::hdf5 {

// Held during every use of the library, which is not thread-safe. Also silences its error stack.
class Lock {
 public:
  // `reading` names the file that is read meanwhile, if any, and `bytes` bounds how much of it.
  explicit Lock(const char* reading = nullptr, double bytes = 0);
  explicit Lock(const Handle& object, double unpacked_bytes = 0);

 private:
  std::lock_guard<std::recursive_mutex> guard_;
  Watch watch_;
};

// Owns an identifier of any kind.
class Id {
 public:
  explicit Id(hid_t id) : id_(id) {}
  Id(Id&& other) noexcept : id_(other.release()) {}
  ~Id();

  operator hid_t() const { return id_; }
  hid_t release() { return std::exchange(id_, H5I_INVALID_HID); }

 private:
  hid_t id_;
};

struct Reading {
  double file_bytes = 0;
  // What was read of datasets that store too little for it, as those do that were never filled.
  double unstored_bytes = 0;
};

struct Handle {
  Id id;
  std::string file;
  std::string path;
  SideFiles side_files;
  bool writing = false;
  // Of a dataset, in this file or in others.
  double stored_bytes = 0;
  // Shared by all that was reached from one root. Null while writing.
  std::shared_ptr<Reading> reading;

  // Refuses with the reason that the library gives.
  [[noreturn]] void fail() const;
  template <class Status>
  Status check(Status status) const {
    if (status < 0) fail();
    return status;
  }
  Id own(hid_t made) const { return Id(check(made)); }
  std::string path_of(const std::string& child) const { return (path == "/" ? path : path + "/") + child; }
};
using HandlePtr = std::shared_ptr<const Handle>;

// The parts of a path, without empty ones.
std::vector<std::string> path_parts(const std::string& name);

HandlePtr open_root(const Path& file, const SideFiles& side_files);
// Null if there is no such object. Refuses one that leads to a file that is not allowed.
HandlePtr find_object(const HandlePtr& group, const std::string& name);

}  // namespace lossland::hdf5
