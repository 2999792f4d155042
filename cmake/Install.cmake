# What `cmake --install` and the .deb hold. The target `installable` builds all of it.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# One shared library, so that a program that uses it needs none of our dependencies' headers but fmt's.
add_library(lossland_shared SHARED)
foreach(layer landscapes analysis io tools)
  target_sources(lossland_shared PRIVATE $<TARGET_OBJECTS:lossland_${layer}>)
  install(DIRECTORY ${layer} DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/lossland FILES_MATCHING PATTERN "*.hpp"
          REGEX "/tools/(bench|manual|python)$" EXCLUDE)
endforeach()
target_link_libraries(lossland_shared PUBLIC fmt::fmt PRIVATE lossland_tools)
target_include_directories(lossland_shared INTERFACE $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/lossland>)
target_compile_features(lossland_shared INTERFACE cxx_std_20)
set_target_properties(lossland_shared PROPERTIES OUTPUT_NAME lossland EXPORT_NAME lossland LINKER_LANGUAGE CXX
                      VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})

set(manual_page ${PROJECT_BINARY_DIR}/lossland.1)
set(completion ${PROJECT_BINARY_DIR}/lossland.bash)
set(reference ${PROJECT_BINARY_DIR}/commands.md)
add_custom_command(OUTPUT ${manual_page} ${completion} ${reference}
                   COMMAND lossland-manual ${manual_page} ${completion} ${reference} DEPENDS lossland-manual)
add_custom_target(manual DEPENDS ${manual_page} ${completion} ${reference})
add_custom_target(reference COMMAND ${CMAKE_COMMAND} -E copy ${reference} ${PROJECT_SOURCE_DIR}/docs)
add_dependencies(reference manual)
add_custom_target(installable ALL)
add_dependencies(installable lossland lossland_shared manual)

install(TARGETS lossland)
install(TARGETS lossland_shared EXPORT lossland)
if(TARGET lossland_mpi)
  # The program looks for it at ../lib/lossland.
  install(TARGETS lossland_mpi DESTINATION lib/lossland)
endif()
install(FILES ${manual_page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(FILES ${completion} DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions RENAME lossland)
install(FILES LICENSE DESTINATION ${CMAKE_INSTALL_DOCDIR} RENAME copyright)
install(DIRECTORY docs/ DESTINATION ${CMAKE_INSTALL_DOCDIR})

set(config_folder ${CMAKE_INSTALL_LIBDIR}/cmake/lossland)
install(EXPORT lossland NAMESPACE lossland:: FILE losslandTargets.cmake DESTINATION ${config_folder})
write_basic_package_version_file(losslandConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/losslandConfig.cmake ${PROJECT_BINARY_DIR}/losslandConfigVersion.cmake
        DESTINATION ${config_folder})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The lossland contributors")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "gnuplot-nox, libfmt-dev")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "dataset-fashion-mnist, libclblast1, openmpi-bin")
include(CPack)
