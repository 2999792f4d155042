// Opening and creating files, and finding objects in them and in their side files.

#include <algorithm>
#include <climits>
#include <exception>

#include "io/hdf5/library.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::hdf5 {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kChunkCacheSlots = 4099;
constexpr std::size_t kChunkCacheBytes = std::size_t{64} << 20;

// The library is taken to hang if one call is slower than this. Sound files read a hundred times as fast.
constexpr double kLeastSeconds = 2, kLeastBytesPerSecond = 1e6;

std::recursive_mutex& library_mutex() {
  static std::recursive_mutex mutex;
  return mutex;
}

// The innermost message of the error stack, or the system's reason if that quotes one.
std::string last_error() {
  std::string reason;
  const auto keep_first = [](unsigned, const H5E_error2_t* error, void* kept) -> herr_t {
    auto& text = *static_cast<std::string*>(kept);
    if (text.empty() && error->desc != nullptr) text = error->desc;
    return 0;
  };
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_first, &reason);
  constexpr std::string_view kQuote = "error message = '";
  const std::size_t quote = reason.find(kQuote);
  if (quote == std::string::npos) return reason;
  const std::size_t start = quote + kQuote.size();
  return reason.substr(start, reason.find('\'', start) - start);
}

HandlePtr root_of(hid_t opened, const std::string& name, const SideFiles& side_files, bool writing) {
  const Handle file{Id(opened), name, "/", side_files, writing};
  file.check(opened);
  hsize_t bytes = 0;
  file.check(H5Fget_filesize(opened, &bytes));
  return std::make_shared<Handle>(
      Handle{file.own(H5Gopen2(opened, "/", H5P_DEFAULT)), name, "/", side_files, writing, 0,
             writing ? nullptr : std::make_shared<Reading>(Reading{static_cast<double>(bytes)})});
}

template <class GetName>
std::string name_from(const Handle& handle, GetName get) {
  std::string name(handle.check(get(nullptr, 0)), '\0');
  handle.check(get(name.data(), name.size() + 1));
  return name;
}

// The file that `from` refers to as `name`, once it is known to be allowed.
Path confined(const Handle& object, const Path& from, const std::string& name) try {
  const Path target = from.parent_path() / name;
  object.side_files.require(target);
  return target;
} catch (const InputError& error) {
  refuse("{}: {} refers to {}", object.file, object.path, error.what());
}

// Checks each external link that the library is about to follow.
struct LinkGuard {
  const Handle& object;
  std::exception_ptr refusal;

  static herr_t check(const char* from, const char*, const char* name, const char*, unsigned*, hid_t,
                      void* self) {
    auto& guard = *static_cast<LinkGuard*>(self);
    try {
      // The library would go on to other folders if it could not open this file.
      open_root(confined(guard.object, from, name), guard.object.side_files);
      return 0;
    } catch (...) {
      guard.refusal = std::current_exception();
      return -1;
    }
  }
};

HandlePtr find_object(const HandlePtr& group, const std::string& name, bool as_source);

// Also checks that other files which hold a part of the dataset are allowed.
double stored_bytes(const Handle& dataset, bool as_source) {
  const Id creation = dataset.own(H5Dget_create_plist(dataset.id));
  const Path home =
      name_from(dataset, [&](char* to, std::size_t n) { return H5Fget_name(dataset.id, to, n); });
  double bytes = 0;
  if (H5Pget_layout(creation) == H5D_VIRTUAL) {
    if (as_source)
      refuse("{}: {} is a virtual dataset within another, which is not supported", dataset.file,
             dataset.path);
    std::size_t sources = 0;
    dataset.check(H5Pget_virtual_count(creation, &sources));
    for (std::size_t i = 0; i < sources; ++i) {
      const std::string file = name_from(
          dataset, [&](char* to, std::size_t n) { return H5Pget_virtual_filename(creation, i, to, n); });
      const std::string path = name_from(
          dataset, [&](char* to, std::size_t n) { return H5Pget_virtual_dsetname(creation, i, to, n); });
      if ((file + path).find('%') != std::string::npos)
        refuse("{}: {} names its sources by a pattern, which is not supported", dataset.file, dataset.path);
      const Path source_file = confined(dataset, home, file == "." ? home.filename().string() : file);
      // The library would read a missing source as zeros.
      const HandlePtr source = find_object(open_root(source_file, dataset.side_files), path, true);
      if (!source)
        refuse("{}: {} refers to {} in {}, which is missing", dataset.file, dataset.path, path, file);
      bytes += source->stored_bytes;
    }
    return bytes;
  }
  const int parts = dataset.check(H5Pget_external_count(creation));
  for (int i = 0; i < parts; ++i) {
    std::string name(PATH_MAX + 1, '\0');
    off_t offset = 0;
    hsize_t size = 0;
    dataset.check(H5Pget_external(creation, i, PATH_MAX, name.data(), &offset, &size));
    const auto available = static_cast<double>(fs::file_size(confined(dataset, home, name.c_str()))) - offset;
    bytes += std::clamp(available, 0.0, static_cast<double>(size));
  }
  if (parts > 0) {
    // The library would look for those files in the working directory.
    if (as_source)
      refuse("{}: {} has external storage and is part of a virtual dataset, which is not supported",
             dataset.file, dataset.path);
    const Id space = dataset.own(H5Dget_space(dataset.id));
    const Id type = dataset.own(H5Dget_type(dataset.id));
    if (bytes < static_cast<double>(H5Sget_simple_extent_npoints(space)) * H5Tget_size(type))
      refuse("{}: the external storage of {} is truncated", dataset.file, dataset.path);
    return bytes;
  }
  hsize_t file_bytes = 0;
  dataset.check(H5Fget_filesize(dataset.own(H5Iget_file_id(dataset.id)), &file_bytes));
  return static_cast<double>(std::min(H5Dget_storage_size(dataset.id), file_bytes));
}

HandlePtr find_child(const Handle& group, const std::string& name, bool as_source) {
  if (H5Iget_type(group.id) != H5I_GROUP || group.check(H5Lexists(group.id, name.c_str(), H5P_DEFAULT)) == 0)
    return nullptr;
  const Handle wanted{Id(H5I_INVALID_HID), group.file, group.path_of(name), group.side_files, group.writing};
  LinkGuard guard{wanted};
  const Id access = group.own(H5Pcreate(H5P_DATASET_ACCESS));
  H5Pset_elink_cb(access, LinkGuard::check, &guard);
  // Otherwise external storage is looked for in the working directory.
  H5Pset_efile_prefix(access, "${ORIGIN}");
  // H5Oopen() would ignore that prefix.
  hid_t opened = H5Dopen2(group.id, name.c_str(), access);
  if (opened < 0) opened = H5Oopen(group.id, name.c_str(), access);
  if (guard.refusal) std::rethrow_exception(guard.refusal);
  Handle child{wanted.own(opened), wanted.file, wanted.path,  wanted.side_files,
               wanted.writing,     0,           group.reading};
  if (H5Iget_type(child.id) == H5I_DATASET) child.stored_bytes = stored_bytes(child, as_source);
  return std::make_shared<Handle>(std::move(child));
}

HandlePtr find_object(const HandlePtr& group, const std::string& name, bool as_source) {
  const Lock lock(*group);
  HandlePtr object = group;
  for (const std::string& part : path_parts(name)) {
    if (object) object = find_child(*object, part, as_source);
  }
  return object;
}

}  // namespace

Lock::Lock(const char* reading, double bytes)
    : guard_(library_mutex()), watch_(reading, kLeastSeconds + bytes / kLeastBytesPerSecond) {
  // After a failed write, the library's own clean-up at exit can crash.
  [[maybe_unused]] static const herr_t no_clean_up = H5dont_atexit();
  [[maybe_unused]] thread_local const herr_t silenced = H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

Lock::Lock(const Handle& object, double unpacked_bytes)
    : Lock(object.reading ? object.file.c_str() : nullptr,
           object.reading ? object.reading->file_bytes + unpacked_bytes : 0) {}

Id::~Id() {
  if (id_ < 0) return;
  const Lock lock;
  H5Idec_ref(id_);
}

void Handle::fail() const {
  const std::string reason = last_error();
  const auto says = [&](std::string_view words) { return reason.find(words) != std::string::npos; };
  if (writing) refuse("cannot write {}: {}{}", file, reason, path == "/" ? "" : " (at " + path + ")");
  if (says("truncated file")) refuse("{} is truncated. Copy or download it again", file);
  if (says("signature not found")) refuse("{} is not an HDF5 file, or its start is damaged", file);
  if (says("temporarily unavailable"))
    refuse("{} is open for writing in another program. Close it there", file);
  // An object header's version has not changed since HDF5 1.8, so a wrong one is damage.
  if (says("version") && !says("object header")) {
    refuse(
        "{} is in a newer HDF5 format than the installed library, version {}.{}, can read ({} at {}). Save "
        "it without "
        "libver='latest', or convert it with a newer `h5repack --low=0 --high=2`",
        file, H5_VERS_MAJOR, H5_VERS_MINOR, reason, path);
  }
  refuse("{} is damaged: cannot read {} ({})", file, path, reason);
}

std::vector<std::string> path_parts(const std::string& name) {
  std::vector<std::string> parts;
  for (std::size_t start = 0; start < name.size();) {
    const std::size_t end = std::min(name.find('/', start), name.size());
    if (end > start) parts.push_back(name.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

HandlePtr find_object(const HandlePtr& group, const std::string& name) {
  return find_object(group, name, false);
}

HandlePtr open_root(const Path& file, const SideFiles& side_files) {
  const Lock lock(file.c_str());
  const Id access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_file_locking(access, true, /*ignore_when_disabled=*/true);
  H5Pset_cache(access, 0, kChunkCacheSlots, kChunkCacheBytes, 0.75);
  // Shuffled samples lie far apart, and each would fill a buffer of 64 KB.
  H5Pset_sieve_buf_size(access, 0);
  return root_of(H5Fopen(fs::absolute(file).c_str(), H5F_ACC_RDONLY, access), file.string(), side_files,
                 false);
}

bool is_hdf5(const Path& file) {
  if (!fs::is_regular_file(file)) return false;
  const Lock lock(file.c_str());
  return H5Fis_hdf5(file.c_str()) > 0;
}

Group open(const Path& file) {
  require_file(file);
  return Group(open_root(file, {fs::absolute(file)}));
}

Group open_data(const Path& file) {
  require_file(file);
  return Group(open_root(file, {.owner = fs::absolute(file), .any_name = true}));
}

Group open_image(std::span<const std::byte> image, const std::string& name) {
  if (image.empty()) refuse("{} is empty", name);
  const Lock lock(name.c_str(), static_cast<double>(image.size()));
  const Id access(H5Pcreate(H5P_FILE_ACCESS));
  H5Pset_fapl_core(access, 1 << 16, /*backing_store=*/false);
  if (H5Pset_file_image(access, const_cast<std::byte*>(image.data()), image.size()) < 0)
    throw std::bad_alloc();
  // The library takes two images of one name for the same file, and wants a name that is not on disk.
  static Index images = 0;
  const std::string unique = fmt::format("/dev/null/image-{}", images++);
  return Group(root_of(H5Fopen(unique.c_str(), H5F_ACC_RDONLY, access), name, {}, false));
}

void write_file(const Path& file, const std::function<void(const Group& root)>& fill) {
  write_atomically(file, [&](const Path& temporary) {
    const Lock lock;
    const Id creation(H5Pcreate(H5P_FILE_CREATE));
    H5Pset_link_creation_order(creation, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED);
    H5Pset_obj_track_times(creation, false);
    const Id access(H5Pcreate(H5P_FILE_ACCESS));
    // The format of HDF5 1.8 has checksums on its metadata, and attributes of any size.
    H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18);
    H5Pset_file_locking(access, false, true);
    // A buffer would put off a full disk's error until a dataset closes, where nobody sees it.
    H5Pset_sieve_buf_size(access, 0);
    HandlePtr root =
        root_of(H5Fcreate(temporary.c_str(), H5F_ACC_TRUNC, creation, access), file.string(), {}, true);
    fill(Group(root));
    Handle whole{root->own(H5Iget_file_id(root->id)), root->file, "/", {}, true};
    whole.check(H5Fflush(whole.id, H5F_SCOPE_LOCAL));
    root.reset();
    whole.check(H5Fclose(whole.id.release()));
  });
}

}  // namespace lossland::hdf5
