#include <stb_image.h>

#include <algorithm>
#include <climits>
#include <set>

#include "io/datasets/formats.hpp"
#include "io/datasets/resize_image.hpp"
#include "io/names.hpp"
#include "landscapes/core/error.hpp"
#include "landscapes/core/parallel.hpp"

namespace lossland::io {
namespace {

namespace fs = std::filesystem;

constexpr Index kMaxPixels = Index{1} << 26;
constexpr int kMaxDepth = 16;

// Formats that cannot be decoded are listed too, so that they are refused and not skipped.
bool is_image_name(const Path& file) {
  static const std::set<std::string> kExtensions = {".png", ".jpg", ".jpeg", ".bmp",  ".gif",  ".ppm",
                                                    ".pgm", ".tif", ".tiff", ".webp", ".heic", ".avif"};
  return kExtensions.contains(lowercase(file.extension().string()));
}

void collect_images(const Path& folder, std::vector<Path>& files, int depth = 0) {
  if (depth > kMaxDepth)
    refuse("{} is more than {} folders deep; does a link form a loop?", folder.string(), kMaxDepth);
  for (const Path& entry : entries_of(folder)) {
    if (fs::is_directory(entry))
      collect_images(entry, files, depth + 1);
    else if (is_image_name(entry))
      files.push_back(entry);
  }
}

struct Listing {
  Path folder;
  std::vector<Path> files;
  // Both empty for a folder that holds the images themselves.
  std::vector<std::string> classes;
  Indices labels;
};

Listing list_images(const Path& folder) {
  Listing listing{folder};
  std::vector<Path> loose;
  for (const Path& entry : entries_of(folder)) {
    if (fs::is_directory(entry)) {
      collect_images(entry, listing.files);
      listing.labels.resize(listing.files.size(), std::ssize(listing.classes));
      listing.classes.push_back(entry.filename().string());
    } else if (is_image_name(entry)) {
      loose.push_back(entry);
    }
  }
  return listing.files.empty() ? Listing{folder, loose} : listing;
}

[[noreturn]] void refuse_image(const Path& file) {
  refuse("{} is damaged, or not a PNG or JPEG image ({}); convert or remove it", file.string(),
         stbi_failure_reason());
}

// stb pads the formats without compression, BMP and PNM, where their pixels end early.
bool is_cut_short(const Path& file, Index pixels, Index channels) {
  const std::string start = read_start(file, 30);
  Index bits = start.starts_with('P') ? 8 * channels : 0;
  // The oldest BMP header has 12 bytes, and its depth four bytes earlier.
  if (start.starts_with("BM") && start.size() == 30) bits = start[start[14] == 12 ? 24 : 28];
  return pixels * bits / 8 > static_cast<Index>(fs::file_size(file));
}

// (height, width, channels), with one channel if every image is grey.
Shape common_shape(const std::vector<Path>& files, const Shape& resize) {
  if (resize.size() > 2) refuse("--resize takes a height and a width, or one number for both");
  Shape shape = resize.empty() ? Shape{} : Shape{resize.front(), resize.back(), 1};
  for (const Path& file : files) {
    require_file(file);
    int width = 0, height = 0, channels = 0;
    if (stbi_info(file.c_str(), &width, &height, &channels) == 0) refuse_image(file);
    // A BMP file that lists its rows from the top has a negative height.
    if (height < 0 && height > INT_MIN) height = -height;
    if (width < 1 || height < 1) refuse("{} is damaged: it has no pixels; remove it", file.string());
    if (Index{width} * height > kMaxPixels)
      refuse("{} has {}x{} pixels; the limit is {} pixels", file.string(), height, width, kMaxPixels);
    if (is_cut_short(file, Index{width} * height, channels))
      refuse("{} is truncated; copy or download it again", file.string());
    if (shape.empty()) shape = {height, width, 1};
    if (resize.empty() && (height != shape[0] || width != shape[1]))
      refuse("{} is {}x{} pixels but {} is {}x{}; give the model's size with --resize", file.string(), height,
             width, files.front().string(), shape[0], shape[1]);
    if (channels >= 3) shape[2] = 3;
  }
  return shape;
}

bool has_16_bits(const Path& file) {
  if (stbi_is_16_bit(file.c_str()) == 0) return false;
  // stb reads the bytes of such a PGM or PPM file in the wrong order.
  if (read_start(file, 1) == "P")
    refuse("{} has 16 bits per channel, which is read only from PNG; convert it", file.string());
  return true;
}

// Level is stb's type for a pixel's channel, and Stored is the array's.
template <class Stored, class Level>
Array decode(const std::vector<Path>& files, Shape shape, std::span<const Index> samples,
             Level* (*load_image)(const char*, int*, int*, int*, int)) {
  const Index size = element_count(shape);
  std::vector<Stored> pixels(samples.size() * size);
  parallel_for(std::ssize(samples), [&](Index i) {
    const Path& file = files.at(samples[i]);
    int width = 0, height = 0, channels = 0;
    const std::unique_ptr<Level, void (*)(void*)> image(
        load_image(file.c_str(), &width, &height, &channels, static_cast<int>(shape[2])), stbi_image_free);
    if (!image) refuse_image(file);
    const Shape stored{height, width, shape[2]};
    std::vector<Level> resized(stored == shape ? 0 : size);
    if (stored != shape)
      resize_image<Level>(std::span(image.get(), element_count(stored)), stored, resized, shape);
    std::copy_n(stored == shape ? image.get() : resized.data(), size, pixels.data() + i * size);
  });
  shape.insert(shape.begin(), std::ssize(samples));
  return {std::move(shape), std::move(pixels)};
}

Dataset load(const Listing& listing, const std::vector<std::string>& training_classes,
             const DataOptions& options) {
  Dataset data{.source = listing.folder.string()};
  require_default_target(options, data.source);
  if (!targets_are_inputs(options)) {
    if (listing.classes.empty())
      refuse("{} has images but no classes; put them in a folder for each class, or give --target inputs",
             data.source);
    set_classes(data, listing.classes, listing.labels,
                options.class_names.empty() ? training_classes : options.class_names);
  }
  const std::vector<FileStamp> stamps(listing.files.begin(), listing.files.end());
  const Shape image = common_shape(listing.files, options.resize);
  // Among images of 16 bits, those of 8 are stretched to the same range.
  const bool is_deep = std::ranges::count_if(listing.files, has_16_bits) > 0;
  const auto read = [files = listing.files, image, is_deep](std::span<const Index> samples) {
    return is_deep ? decode<float>(files, image, samples, stbi_load_16)
                   : decode<std::uint8_t>(files, image, samples, stbi_load);
  };
  const auto require_unchanged = [stamps](std::span<const Index> samples) {
    for (const Index sample : samples) stamps.at(sample).require_unchanged();
  };
  const Shape whole{std::ssize(listing.files), image[0], image[1], image[2]};
  data.inputs = {{.column = column_within(options.memory, whole, is_deep ? Dtype::float32 : Dtype::uint8,
                                          read, require_unchanged),
                  .white = is_deep ? 65535.0 : 255.0}};
  return data;
}

}  // namespace

Splits image_splits(const Path& folder) {
  static const std::map<std::string, std::string> kSplitFolders = {
      {"train", kTrain},  {"training", kTrain},        {"test", "test"}, {"testing", "test"}, {"val", "val"},
      {"valid", "valid"}, {"validation", "validation"}};
  std::map<std::string, Listing> listings;
  for (const Path& entry : entries_of(folder)) {
    const auto split = kSplitFolders.find(lowercase(entry.filename().string()));
    if (split != kSplitFolders.end() && fs::is_directory(entry)) listings[split->second] = list_images(entry);
  }
  // Without train/ or test/, a folder called val is a class like any other.
  if (!listings.contains(kTrain) && !listings.contains("test")) listings = {{kTrain, list_images(folder)}};

  const auto training_classes = listings[kTrain].classes;
  Splits splits;
  for (const auto& entry : listings)
    if (const Listing& listing = entry.second; !listing.files.empty())
      splits[entry.first] = {listing.files,
                             [listing, training_classes](const DataOptions& options) {
                               return load(listing, training_classes, options);
                             },
                             true};
  return splits;
}

}  // namespace lossland::io
