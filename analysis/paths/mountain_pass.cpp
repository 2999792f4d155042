#include "analysis/paths/mountain_pass.hpp"

#include <algorithm>
#include <cmath>

#include "landscapes/core/spare_memory.hpp"

namespace lossland {
namespace {

double distance(const Vector& a, const Vector& b) { return norm(moved(a, -1, b)); }

// Slides the points between the first and the last along the polygon through them, until they are evenly
// spaced.
void space_evenly(std::span<Vector> points) {
  const std::vector<Vector> corners(points.begin(), points.end());
  Doubles reached{0};
  for (std::size_t i = 1; i < corners.size(); ++i)
    reached.push_back(reached.back() + distance(corners[i], corners[i - 1]));
  for (std::size_t i = 1, piece = 1; i + 1 < points.size() && reached.back() > 0; ++i) {
    const double wanted = reached.back() * static_cast<double>(i) / static_cast<double>(points.size() - 1);
    while (reached[piece] < wanted) ++piece;
    const double share = (wanted - reached[piece - 1]) / (reached[piece] - reached[piece - 1]);
    points[i] = combination(Doubles{1 - share, share}, Vectors(corners).subspan(piece - 1, 2));
  }
}

class String {
 public:
  String(const Landscape& landscape, const Curve& curve, Index images)
      : landscape_(landscape), losses_(images + 2), images_(images + 2) {
    for (Index i = 0; i < images + 2; ++i)
      points_.push_back(
          curve.at(static_cast<double>(i) / static_cast<double>(images + 1)).in(Precision::float64));
    space_evenly(points_);
    losses_.front() = landscape.value(points_.front()).loss;
    losses_.back() = landscape.value(points_.back()).loss;
    measure();
  }

  // Moves each image downhill across the path, and the one that climbs also uphill along it. Returns the
  // longest move, as a share of the distance between images.
  double step(bool climbs) {
    const Index top = highest(losses_), last = std::ssize(points_) - 1;
    climbs = climbs && top > 0 && top < last;
    std::vector<Vector> next = points_;
    for (Index i = 1; i < last; ++i) {
      const bool is_climber = climbs && i == top;
      // Looking towards the higher neighbour keeps the string from forming kinks.
      const Index from = !is_climber && losses_[i + 1] > losses_[i - 1] && i != top ? i : i - 1;
      Vector tangent = moved(points_[is_climber || i == top ? i + 1 : from + 1], -1, points_[from]);
      const double spacing = normalize(tangent) / (i == top ? 2 : 1);
      const Image& image = images_[i];
      const Vector slope =
          moved(image.gradient, (is_climber ? -2 : -1) * dot(image.gradient, tangent), tangent);
      const double steepness = norm(slope);
      if (steepness > 0 && std::isfinite(steepness))
        next[i] = moved(points_[i], -std::min(image.rate, kLongestMove * spacing / steepness), slope);
    }
    if (climbs) {
      space_evenly(std::span(next).first(top + 1));
      space_evenly(std::span(next).subspan(top));
    } else {
      space_evenly(next);
    }
    double longest = 0;
    for (Index i = 1; i < last; ++i)
      longest = std::max(longest, distance(next[i], points_[i]) / distance(points_[i], points_[i - 1]));
    points_ = std::move(next);
    measure();
    return longest;
  }

  // A ridge may be narrow enough to lie between two images. If the polygon through them rises above them
  // all, the nearest one moves to its top. Returns whether one did.
  bool climb_hidden_ridge() {
    constexpr Index kPerPiece = 64;
    constexpr double kNoticeable = 1e-3;
    const Curve polygon{CurveKind::chain, points_};
    const Index last = std::ssize(points_) - 1;
    const auto at = [&](Index place) {
      return polygon.at(static_cast<double>(place) / static_cast<double>(last * kPerPiece));
    };
    const auto [low, high] = std::ranges::minmax(losses_);
    double top_loss = high + kNoticeable * (high - low);
    Index top = 0;
    for (Index place = 1; place < last * kPerPiece; ++place) {
      const double loss = landscape_.value(at(place)).loss;
      if (std::isfinite(loss) && loss > top_loss) std::tie(top_loss, top) = std::pair(loss, place);
    }
    if (top == 0) return false;
    const Index nearest = std::clamp<Index>((top + kPerPiece / 2) / kPerPiece, 1, last - 1);
    points_[nearest] = at(top);
    measure();
    // Its first move must not throw it off the ridge.
    Image& image = images_[nearest];
    image.rate = std::min(image.rate, distance(at(top), at(top + 1)) / norm(image.gradient));
    return true;
  }

  Record record() const { return {losses_, points_}; }

  static Index highest(const Doubles& losses) { return std::ranges::max_element(losses) - losses.begin(); }

 private:
  static constexpr double kLongestMove = 0.25;

  struct Image {
    Vector point, gradient;
    double rate = INFINITY;
  };

  // An image's rate is half the inverse of the curvature that its last move met, and it grows only slowly
  // (Malitsky and Mishchenko 2020). So the user gives none, and the scale of the loss does not matter.
  void measure() {
    constexpr double kGrowth = 1.2;
    parallel_tasks(std::ssize(points_) - 2, [&](Index inner) {
      Image& image = images_[inner + 1];
      const Vector& point = points_[inner + 1];
      Vector gradient;
      losses_[inner + 1] = landscape_.gradient(point, gradient).loss;
      if (const double change = image.point.empty() ? 0 : distance(gradient, image.gradient); change > 0)
        image.rate = std::min(kGrowth * image.rate, distance(point, image.point) / (2 * change));
      image.point = point;
      image.gradient = gradient;
    });
  }

  const Landscape& landscape_;
  std::vector<Vector> points_;
  Doubles losses_;
  std::vector<Image> images_;
};

}  // namespace

MountainPass find_mountain_pass(const LandscapePtr& landscape, const Curve& curve, const PassOptions& options,
                                Runner& runner) {
  const auto relax = [&](Index /*unit*/) {
    // The highest image climbs only once the string lies near its valley, or half of the steps are gone.
    constexpr double kNear = 1e-2, kSettled = 1e-4;
    String string(*landscape, curve, options.images);
    // Searching between the images takes a thousand losses, which only a formula can afford.
    bool climbs = false, has_searched = landscape->samples() > 0;
    for (Index step = 0; step < options.steps; ++step) {
      runner.step("relaxing the path", static_cast<double>(step), static_cast<double>(options.steps));
      const double move = string.step(climbs);
      bool has_settled = climbs && move < kSettled;
      if (!has_searched && (has_settled || 4 * step >= 3 * options.steps)) {
        has_searched = true;
        if (string.climb_hidden_ridge()) has_settled = false;
      }
      if (has_settled) break;
      climbs = climbs || move < kNear || 2 * step >= options.steps;
    }
    return string.record();
  };
  const Record relaxed = runner.run({"relaxing the path", 1, relax, 1}).front();
  MountainPass pass{.losses = relaxed.numbers};
  for (Index i = 0; i < std::ssize(relaxed.vectors); ++i)
    pass.path.push_back(relaxed.vector(i, landscape->backend()));
  if (!all_finite(pass.losses)) return pass;
  const Index top = String::highest(pass.losses);
  if (pass.losses[top] <= std::max(pass.losses.front(), pass.losses.back())) return pass;
  pass.refinement = refine(landscape, nullptr, pass.path[top], options.refine, runner);
  pass.classification = classify_refined(landscape, nullptr, *pass.refinement, options.classify, runner);
  return pass;
}

Needs pass_needs(const Landscape& landscape, const PassOptions& options) {
  const double path = landscape.space().in(Precision::float64).bytes(static_cast<double>(options.images + 2));
  // Each image has its point, its gradient, its next point, and one more of those while they are spaced out.
  Needs needs{.vectors = 3 * path + landscape.space().bytes(static_cast<double>(options.images)),
              .result = path};
  needs.runs(landscape, {Work::Kind::gradient});
  needs.task = needs.engine + landscape.space().bytes(3);
  needs.suggests("no --saddle", needs.vectors);
  needs.then(refine_needs(landscape, options.classify));
  return needs;
}

}  // namespace lossland
