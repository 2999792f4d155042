lossland_library(lossland_landscapes)
target_include_directories(lossland_landscapes SYSTEM PRIVATE ${OPENCL_INCLUDE_DIR} ${RANDOM123_INCLUDE_DIR})
target_link_libraries(lossland_landscapes
  PUBLIC fmt::fmt
  PRIVATE Boost::headers Eigen3::Eigen hwy::hwy PkgConfig::xxhash TBB::tbb ${CMAKE_DL_LIBS})
# Plain loops over whole parameter vectors, which the compiler vectorises only at this level.
set_source_files_properties(backends/cpu/kernels/vector_kernels.cpp backends/cpu/normals.cpp
  core/random.cpp backends/cpu/copies.cpp backends/cpu/session.cpp
  PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)
