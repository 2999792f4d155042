#pragma once

#include <memory>

#include "tools/commands/slices/slice_frame.hpp"

namespace lossland {

// The loss on a frame's plane, on the training data and any --test-data. May be called concurrently.
//
// Stored BatchNorm statistics move with the directions that have some. In the other modes the test scores use
// statistics estimated on the training data.
class SliceLoss {
 public:
  // The frame must outlive it.
  SliceLoss(const Context& context, const Frame& frame);

  Scores scores(ConstSpan coordinates) const;

 private:
  std::unique_ptr<Plane> plane_of(const LandscapePtr& landscape) const;

  const Problem& problem_;
  const Frame& frame_;
  LandscapePtr train_;
  LandscapePtr test_;
  bool estimates_state_ = false;
  // Null where the statistics change from point to point.
  std::unique_ptr<Plane> train_plane_;
  std::unique_ptr<Plane> test_plane_;
};

// In all parameters, at one point of the frame's plane.
std::unique_ptr<SymmetricOperator> hessian_at(const Problem& problem, const Frame& frame,
                                              ConstSpan coordinates);

}  // namespace lossland
