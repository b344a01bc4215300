# A user's project, which finds the installed library by its CMake package. make c-library builds it.
cmake_minimum_required(VERSION 3.16)
project(client LANGUAGES C)

find_package(fixcore REQUIRED)
add_executable(classify ../../kernels/examples/classify.c)
target_link_libraries(classify PRIVATE fixcore::fixcore)
target_compile_options(classify PRIVATE -std=c99 -pedantic -Wall -Wextra -Werror)
