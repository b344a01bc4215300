# The C library, without Python. setup.py builds the same sources into the wheel, with the same flags.
cmake_minimum_required(VERSION 3.16)

file(STRINGS ../fixcore/__init__.py version_line REGEX "^__version__")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(fixcore VERSION ${version} LANGUAGES C CXX)

include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

if(NOT CMAKE_BUILD_TYPE AND CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS csrc/core/*.cpp csrc/sources/*.cpp csrc/c/*.cpp)
add_library(fixcore SHARED ${sources})
add_library(fixcore::fixcore ALIAS fixcore)
set_target_properties(fixcore PROPERTIES
  CXX_STANDARD 17
  CXX_STANDARD_REQUIRED ON
  CXX_EXTENSIONS OFF
  CXX_VISIBILITY_PRESET hidden
  VERSION ${PROJECT_VERSION}
  SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
  PUBLIC_HEADER include/fixcore.h)
target_include_directories(fixcore PUBLIC
  $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# There is no -march flag: the AVX2 and AVX-512 kernels carry their own targets, and are chosen at run time.
target_compile_options(fixcore PRIVATE
  -ffp-contract=fast -fno-math-errno -fno-trapping-math -fopenmp-simd -Wall -Wextra)
target_link_libraries(fixcore PRIVATE Threads::Threads)
# Hidden visibility alone would leave the standard library's templates exported.
if(APPLE)
  target_link_options(fixcore PRIVATE "LINKER:-exported_symbol,_fixcore_*")
else()
  target_link_options(fixcore PRIVATE "LINKER:--version-script=${PROJECT_SOURCE_DIR}/csrc/c/exports.map")
endif()

add_executable(classify examples/classify.c)
target_link_libraries(classify PRIVATE fixcore::fixcore)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/fixcore)
install(TARGETS fixcore EXPORT fixcore)
install(EXPORT fixcore NAMESPACE fixcore:: FILE fixcore-config.cmake DESTINATION ${package_dir})
write_basic_package_version_file(fixcore-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/fixcore-config-version.cmake DESTINATION ${package_dir})

# Its paths are relative to the file itself, so that they hold for any prefix that is chosen at install time.
file(RELATIVE_PATH include_from_lib ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(fixcore.pc.in fixcore.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/fixcore.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
