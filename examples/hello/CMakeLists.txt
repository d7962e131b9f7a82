# The smallest programs that use Roundel. To start a project of your own, copy this folder, and then:
#
#   cmake -B build -DCMAKE_PREFIX_PATH=WHERE_ROUNDEL_IS_INSTALLED && cmake --build build
#   roundel run -np 3 build/hello_c
cmake_minimum_required(VERSION 3.25)
project(Hello LANGUAGES C CXX)

if(PROJECT_IS_TOP_LEVEL)
  find_package(Roundel 0.1 REQUIRED)
endif()

add_executable(hello_c hello.c)
target_link_libraries(hello_c PRIVATE Roundel::roundel)

add_executable(hello_cpp hello.cc)
target_link_libraries(hello_cpp PRIVATE Roundel::roundel)
